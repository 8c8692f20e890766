"""Feed `run` at a rig's rate while a full-size model keeps every core busy, and count what is lost."""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
from harness import live_run, print_row, wakecast
from numpy.typing import NDArray
from peers import SIZES
from torch_fno import Fno, Size, import_checkpoint


def stream(size: Size, frames: NDArray[Any], rate: int, seconds: int, folder: Path) -> None:
    torch.save(Fno(size).state_dict(), folder / "checkpoint.pth")
    model = import_checkpoint(folder / "checkpoint.pth", size, sensed=frames.shape[-1])
    np.save(folder / "frames.npy", frames)
    play = ["play", folder / "frames.npy", f"--rate={rate}", f"--frames={rate * seconds}"]
    run = live_run(folder, f"model = '{model}'\nstride = 1", "", list(play))
    sent, summary = run.sent, run.summary
    print_row(
        f"{' x '.join(map(str, frames.shape[1:]))} {frames.dtype} at {rate} Hz",
        f"{sent['frames_sent']} in {sent['seconds']:.1f} s",
        summary["frames_received"],
        wakecast("inspect", run.recording)["frames"],
        summary["frames_lost"],
        summary["windows"],
        f"{run.peak_mb:.0f}",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    seconds, random = parser.parse_args().seconds, np.random.default_rng(0)
    print_row("Stream", "Sent", "Received", "Read back", "Lost", "Windows scored", "MB")
    print_row(*["---"] * 7)
    for size, frames, rate in [
        (SIZES["cylinder"], random.normal(size=(200, 64, 128, 2)).astype("f4"), 400),
        (SIZES["combustion"], random.integers(0, 4096, (2000, 64, 64, 1), "u2"), 4000),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            stream(size, frames, rate, seconds, Path(folder))


if __name__ == "__main__":
    main()
