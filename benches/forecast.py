"""Time wakecast's forecast and scoring beside its peers, in one run. See docs/performance.md."""

import argparse
import json
import platform
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from harness import print_row, wakecast
from peers import SIZES, median_ms
from torch_fno import import_checkpoint


def compare_forecasts(shape: str, peer_script: Path, folder: Path) -> tuple[list[str], list[str]]:
    """A row for f32, and one for bf16."""
    printed = subprocess.run([sys.executable, peer_script, shape, folder], capture_output=True, text=True, check=True)
    results = json.loads(printed.stdout.splitlines()[-1])
    peers = {name: result["ms"] for name, result in results.items()}
    model = import_checkpoint(folder / "checkpoint.pth", SIZES[shape], sensed=2)
    expected = np.load(folder / "output.npy")

    def ours(*flags: str) -> tuple[float, float, float]:
        """The time in ms, the error, and the share of the machine's limit."""
        timing = wakecast("bench", model, "--device=cpu", *flags)
        wakecast("predict", model, folder / "input.npy", "-o", folder / "ours.npy", "--device=cpu", *flags)
        error = np.linalg.norm(np.load(folder / "ours.npy") - expected) / np.linalg.norm(expected)
        return timing["median_ms"], float(error), timing["share_of_limit"]

    (ms, error, share), (rounded_ms, rounded_error, _) = ours(), ours("--precision=bf16")
    fastest, rounded = min(peers["onnxruntime"], peers["openvino_f32"]), results["openvino_bf16"]
    times = [peers["pytorch"], peers["onnxruntime"], peers["openvino_f32"], ms]
    ratios = f"{peers['pytorch'] / ms:.0f}x", f"{fastest / ms:.1f}x"
    in_f32 = [shape, *(f"{value:.4g}" for value in times), *ratios, f"{error:.0e}", f"{share:.0%}"]
    in_f32.append(f"{ours('--isa=avx2')[0]:.4g}" if platform.machine() == "x86_64" else "")
    in_bf16 = [shape, f"{rounded['ms']:.4g}", f"{rounded_ms:.4g}", f"{rounded['ms'] / rounded_ms:.1f}x"]
    return in_f32, [*in_bf16, f"{rounded['relative_error']:.1e}", f"{rounded_error:.1e}"]


def print_table(heading: list[str], rows: Iterable[list[str]]) -> None:
    for row in [heading, ["---"] * len(heading), *rows]:
        print_row(*row)
    print()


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
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare_forecasts(shape, options.peers, Path(folder)) for shape in options.shapes]
        peers = ["PyTorch", "ONNX Runtime", "OpenVINO"]
        heading = ["Shape", *peers, "wakecast", "vs PyTorch", "vs the fastest", "Error", "Of the limit", "With AVX2"]
        print_table(heading, (in_f32 for in_f32, _ in rows))
        heading = ["Shape", "OpenVINO", "wakecast", "Ratio", "OpenVINO's error", "wakecast's error"]
        print_table(heading, (in_bf16 for _, in_bf16 in rows))
        if options.realpdebench:
            compare_scoring(options.realpdebench, Path(folder))


if __name__ == "__main__":
    main()
