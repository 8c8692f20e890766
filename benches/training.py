"""Time wakecast's training, and its 2-D forward pass, beside PyTorch's in one run. See docs/performance.md."""

import argparse
import sys
import tempfile
from pathlib import Path

import torch
from harness import measured, print_row, wakecast
from peers import median_ms
from torch_training import Stacked


def compare_training(data: Path, family: str, their_updates: int, our_flags: list[str], folder: Path) -> None:
    """Our time is the whole command's. Theirs is the loop of updates alone."""
    script = Path(__file__).with_name("torch_training.py")
    theirs = measured(sys.executable, script, data, f"--family={family}", f"--updates={their_updates}")
    model = folder / "model.safetensors"
    ours = wakecast("train", data / "train.h5", "-o", model, "--window=10", "--horizon=10", *our_flags)
    ours |= {"seconds": ours["wall_s"], "rmse": wakecast("eval", model, data / "test.h5")["rmse"]}
    for name, run in [("PyTorch", theirs), ("wakecast", ours)]:
        figures = (
            f"{run['seconds']:.1f}",
            f"{1e3 * run['seconds'] / run['updates']:.1f}",
            f"{run['peak_mb']:.0f}",
            f"{run['rmse']:.4f}",
        )
        print_row(data.name, family, name, run["updates"], *figures)


@torch.no_grad()
def compare_forward(folder: Path) -> None:
    network, window = Stacked(2).fno.eval(), torch.randn(1, 20, 64, 128)
    torch.save(network.state_dict(), folder / "checkpoint.pth")
    task = ["--stats=none", "--window=10", "--horizon=10", "--grid=64x128", "--inputs=u,v", "--outputs=u,v"]
    wakecast("import", folder / "checkpoint.pth", "-o", folder / "forward.safetensors", *task)
    theirs, ours = median_ms(lambda: network(window)), wakecast("bench", folder / "forward.safetensors")["median_ms"]
    print(f"\nForward at 64 x 128: neuraloperator {theirs:.2f} ms, wakecast {ours:.2f} ms ({theirs / ours:.1f}x)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="*", help="folders with train.h5 and test.h5")
    folders = parser.parse_args().data
    print_row("Data", "Family", "Trainer", "Updates", "Seconds", "ms an update", "MB", "Test RMSE")
    print_row(*["---"] * 8)
    with tempfile.TemporaryDirectory() as folder:
        for data in folders:
            compare_training(data, "neuraloperator", 900, [], Path(folder))
        for data in folders[:1]:
            compare_training(data, "realpdebench", 200, ["--family=realpdebench", "--updates=200"], Path(folder))
        compare_forward(Path(folder))


if __name__ == "__main__":
    main()
