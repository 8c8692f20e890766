"""Time wakecast's forecast and scoring beside its peers, in one run. See docs/performance.md."""

import argparse
import json
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from harness import print_row, wakecast
from peers import SIZES, median_ms
from torch_fno import import_checkpoint


def compare_forecasts(shape: str, peer_script: Path, folder: Path) -> None:
    printed = subprocess.run([sys.executable, peer_script, shape, folder], capture_output=True, text=True, check=True)
    peers = {name: result["ms"] for name, result in json.loads(printed.stdout.splitlines()[-1]).items()}
    model = import_checkpoint(folder / "checkpoint.pth", SIZES[shape], sensed=2)
    ours = wakecast("bench", model, "--device=cpu")
    wakecast("predict", model, folder / "input.npy", "-o", folder / "ours.npy", "--device=cpu")
    expected = np.load(folder / "output.npy")
    error = np.linalg.norm(np.load(folder / "ours.npy") - expected) / np.linalg.norm(expected)

    ms, fastest = ours["median_ms"], min(peers["onnxruntime"], peers["openvino_f32"])
    times = (f"{value:.4g}" for value in [*peers.values(), ms])
    print_row(
        shape, *times, f"{peers['pytorch'] / ms:.0f}x", f"{fastest / ms:.1f}x", f"{error:.0e}", f"{ours['peak_mb']:.0f}"
    )


def compare_scoring(checkout: Path, folder: Path) -> None:
    """All metrics of 20 x 64 x 128 x 2 windows. Ours is the whole `score` command, reading included."""
    their_metrics = runpy.run_path(str(checkout / "realpdebench/utils/metrics.py"))["eval_metrics"]
    windows = 200
    forecast, truth = torch.randn(2, windows, 20, 64, 128, 2)
    np.save(folder / "forecast.npy", forecast.numpy())
    np.save(folder / "truth.npy", truth.numpy())
    ours = (
        min(wakecast("score", folder / "forecast.npy", folder / "truth.npy")["wall_s"] for _ in range(3))
        * 1e3
        / windows
    )
    one = median_ms(lambda: their_metrics(forecast[:1], truth[:1], 2))
    batch = median_ms(lambda: their_metrics(forecast, truth, 2)) / windows
    print(f"\nScoring, ms a window: wakecast {ours:.2f}; RealPDEBench {one:.1f} one at a time ({one / ours:.1f}x),")
    print(f"and {batch:.1f} with {windows} at once ({batch / ours:.1f}x).")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("shapes", nargs="*", default=list(SIZES))
    parser.add_argument(
        "--peers", type=Path, default=Path(__file__).with_name("peers.py"), help="the script that times the peers"
    )
    parser.add_argument("--realpdebench", type=Path, help="a checkout of RealPDEBench, to time its metrics too")
    options = parser.parse_args()
    print_row(
        "Shape",
        "PyTorch",
        "ONNX Runtime",
        "OpenVINO f32",
        "OpenVINO bf16",
        "wakecast",
        "vs PyTorch",
        "vs fastest f32",
        "Error",
        "MB",
    )
    print_row(*["---"] * 10)
    with tempfile.TemporaryDirectory() as folder:
        for shape in options.shapes:
            compare_forecasts(shape, options.peers, Path(folder))
        if options.realpdebench:
            compare_scoring(options.realpdebench, Path(folder))


if __name__ == "__main__":
    main()
