"""Time each command beside a user's own script, and at ten times the length. See docs/performance.md."""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from harness import measured, print_row, wakecast
from torch_fno import Fno, Size
from torch_training import FRAMES, Stacked

# Sizes that are no multiple of a vector's length, and that nothing else uses.
SIZES = {"small": Size(FRAMES, 27, 43, 2, 2, (2, 5, 7), 12), "large": Size(FRAMES, 90, 150, 2, 2, (3, 10, 14), 44)}
LENGTH = 400
UPDATES = 40
RELEASE = "--trained-with=2.0.0"
GROWING = ["predict", "eval", "score", "train", "calibrate", "export", "report", "simulate"]
RIG = "model = '2d.safetensors'\n[[source]]\nkind = 'file'\npath = 'frames.h5'"


def task(size: Size) -> list[str]:
    frames = [f"--window={FRAMES}", f"--horizon={FRAMES}", "--dt=0.0025"]
    return [*frames, "--stats=none", f"--grid={size.rows}x{size.columns}", "--inputs=u,v", "--outputs=u,v"]


def prepare(size: Size, length: int, folder: Path) -> None:
    """Random networks of both families, travelling waves with noise, and a recording of them."""
    torch.manual_seed(0)
    (folder / "size.json").write_text(json.dumps(size))
    for name, network in [("3d", Fno(size)), ("2d", Stacked(2).fno)]:
        torch.save(network.state_dict(), folder / f"{name}.pth")
        wakecast("import", folder / f"{name}.pth", "-o", folder / f"{name}.safetensors", *task(size), RELEASE)
    time, row, column, channel = torch.meshgrid(*map(torch.arange, [length, *size[1:4]]), indexing="ij")
    frames = torch.randn(time.shape).mul_(0.1).add_(torch.sin(0.3 * (column - time) + 0.1 * row + channel)).numpy()
    for name, part in [("frames", frames), ("train", frames), ("test", frames[: 2 * FRAMES])]:
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["measured_data/u"], file["measured_data/v"] = part[..., 0], part[..., 1]
    windows = frames.reshape(-1, FRAMES, *frames.shape[1:])
    for name, array in [("window", windows[:1]), ("windows", windows[:-1]), ("truth", windows[1:])]:
        np.save(folder / f"{name}.npy", array)
    (folder / "rig.toml").write_text(RIG)
    wakecast("run", folder / "rig.toml")


def ours(command: str, size: Size, length: int, folder: Path) -> dict[str, Any]:
    """The fastest of two runs of the whole command."""
    out, frames, model = folder / "out", folder / "frames.h5", folder / "3d.safetensors"
    (recording,) = (folder / "runs").iterdir()
    arguments: dict[str, list[object]] = {
        "import": ["import", folder / "3d.pth", *task(size), "-o", out / "model"],
        "start-up": ["predict", model, folder / "window.npy", "-o", out / "ours.npy"],
        "predict": ["predict", model, folder / "windows.npy", "-o", out / "ours.npy"],
        "eval": ["eval", folder / "2d.safetensors", frames],
        "score": ["score", folder / "windows.npy", folder / "truth.npy"],
        "train": ["train", frames, *task(size)[:3], f"--updates={UPDATES}", "-o", out / "model"],
        "calibrate": ["calibrate", folder / "rig.toml", frames, "-o", out / "baseline.json"],
        "export": ["export", recording, "-o", out],
        "report": ["report", recording, "-o", out / "report.html"],
        "simulate": ["simulate", "cylinder", "--view=simulation", "--at=re=160", f"--frames={length}", "-o", out],
    }
    runs = []
    for _ in range(2):
        out.mkdir()
        runs.append(wakecast(*arguments[command]))
        shutil.rmtree(out)
    return min(runs, key=lambda run: run["wall_s"])


def theirs(command: str, folder: Path) -> dict[str, Any]:
    if command == "train":
        return measured(sys.executable, Path(__file__).with_name("torch_training.py"), folder, f"--updates={UPDATES}")
    return measured(sys.executable, Path(__file__).with_name("by_hand.py"), command, folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commands", nargs="*", default=["import", "start-up", *GROWING])
    rows: dict[str, list[str]] = {command: [] for command in parser.parse_args().commands}
    for size, length in [(SIZES["small"], LENGTH), (SIZES["large"], LENGTH), (SIZES["large"], 10 * LENGTH)]:
        with tempfile.TemporaryDirectory() as name:
            prepare(size, length, Path(name))
            for command, cells in rows.items():
                if (length > LENGTH and command not in GROWING) or (size is SIZES["small"] and command == "simulate"):
                    cells.append("")
                    continue
                own = ours(command, size, length, Path(name))
                cells.append(f"{own['wall_s']:.3g} s, {own['peak_mb']:.0f} MB")
                if length == LENGTH:
                    seconds = theirs(command, Path(name))["seconds"]
                    cells[-1] += f"; Python {seconds:.3g} s, {seconds / own['wall_s']:.1f}x"
    print_row("Command", "Small", "Large", "Large, ten times as long")
    print_row(*["---"] * 4)
    for command, cells in rows.items():
        print_row(command, *cells)


if __name__ == "__main__":
    main()
