"""Check wakecast's CUDA path against its CPU path, and time it beside PyTorch on the same card.

It needs a binary built with `--features cuda`, and fails if a forecast differs from the CPU's by over 1e-4.
"""

import argparse
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import h5py
import numpy as np
import torch
from harness import measured, print_row, wakecast
from peers import SIZES, Rewrite, median_ms
from torch import Tensor
from torch_fno import Fno, import_checkpoint

PARITY = 1e-4


def time_pytorch(fno: Fno, window: Tensor, device: str) -> list[float]:
    """As published and as rewritten, each eager and compiled. Like wakecast's, the times include both copies."""

    def timed(network: Callable[[Tensor], Tensor]) -> float:
        for _ in range(3):
            network(window.to(device)).cpu()
        return median_ms(lambda: network(window.to(device)).cpu())

    torch.compiler.reset()
    with torch.no_grad():
        with torch.device(device):
            networks = [fno.to(device).eval(), Rewrite(fno).eval()]
        return [timed(way) for own in networks for way in (own, torch.compile(own, mode="reduce-overhead"))]


def compare_forecasts(shape: str, device: str, folder: Path) -> float:
    size = SIZES[shape]
    fno, windows = Fno(size), torch.randn(3, *size[:4])
    torch.save(fno.state_dict(), folder / "checkpoint.pth")
    np.save(folder / "input.npy", windows.numpy())
    model = import_checkpoint(folder / "checkpoint.pth", size, sensed=2)
    for name, where in [("expected", "cpu"), ("found", device)]:
        wakecast("predict", model, folder / "input.npy", "-o", folder / f"{name}.npy", f"--device={where}")
    expected = np.load(folder / "expected.npy")
    error = float(np.linalg.norm(np.load(folder / "found.npy") - expected) / np.linalg.norm(expected))
    ours, theirs = wakecast("bench", model, f"--device={device}")["median_ms"], time_pytorch(fno, windows[:1], device)
    print_row(shape, *(f"{ms:.3g}" for ms in [*theirs, ours]), f"{min(theirs) / ours:.1f}x", f"{error:.0e}")
    return error


def compare_training(family: str, device: str, updates: int, folder: Path) -> None:
    frames = np.sin(0.3 * np.indices((300, 30, 57), np.float32).sum(0))
    for name in ("train", "test"):
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["measured_data/u"], file["measured_data/v"] = frames, frames**2
    flags = [f"--family={family}", f"--updates={updates}"]
    script = Path(__file__).with_name("torch_training.py")
    theirs = measured(sys.executable, script, folder, *flags, f"--device={device}")["seconds"]
    for where in (device, "cpu"):
        model = folder / "trained.safetensors"
        task = ["--window=10", "--horizon=10", f"--device={where}"]
        ours = wakecast("train", folder / "train.h5", "-o", model, *task, *flags)["wall_s"]
        rmse = wakecast("eval", model, folder / "test.h5", "--device=cpu")["rmse"]
        print(f"{updates} updates of {family}: {ours:.1f} s on {where}, to RMSE {rmse:.4g}; PyTorch {theirs:.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SIZES))
    parser.add_argument("--device", default="cuda", help="`cpu` tries this script without a GPU")
    parser.add_argument("--updates", type=int, default=200)
    options = parser.parse_args()
    print(torch.cuda.get_device_name() if options.device == "cuda" else "No GPU", end="\n\n")
    print_row("Shape", "PyTorch", "compiled", "Rewritten", "compiled", "wakecast", "vs the best", "Error")
    print_row(*["---"] * 8)
    with tempfile.TemporaryDirectory() as folder:
        errors = [compare_forecasts(shape, options.device, Path(folder)) for shape in options.shapes]
        for family in ("neuraloperator", "realpdebench"):
            compare_training(family, options.device, options.updates, Path(folder))
    if not all(error <= PARITY for error in errors):
        raise SystemExit(f"a forecast differs from the CPU's by over {PARITY}")


if __name__ == "__main__":
    main()
