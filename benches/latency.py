"""Follow a rig with the cylinder-size model, and time each forecast from its last frame to a subscriber."""

import argparse
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
import zenoh
from harness import ROOT, free_port, live_events, print_row, wakecast
from mcap.reader import make_reader
from peers import SIZES
from torch_fno import Fno, import_checkpoint

sys.path.append(str(ROOT / "examples"))
from sender import HEADER, connect


def arrivals(recording: Path) -> dict[int, int]:
    """When the daemon received each frame, in ns since 1970."""
    times = {}
    for path in recording.glob("*.mcap"):
        with path.open("rb") as file:
            for _, channel, message in make_reader(file).iter_messages(log_time_order=False):
                if channel.topic.startswith("frames/"):
                    times[HEADER.unpack_from(message.data)[-2]] = message.log_time
    return times


def follow(model: Path, precision: str, rate: int, seconds: int, folder: Path) -> None:
    published: dict[int, int] = {}

    def note(sample: zenoh.Sample) -> None:
        now = time.time_ns()
        published[HEADER.unpack_from(sample.payload.to_bytes())[-2] - 1] = now

    alone = wakecast("bench", model, f"--precision={precision}")["median_ms"]
    endpoint = f"tcp/127.0.0.1:{free_port()}"
    play: list[object] = ["play", model.with_name("frames.npy"), f"--rate={rate}", f"--frames={rate * seconds}"]
    with connect(endpoint) as session:
        session.declare_subscriber("wakecast/*/forecast/1", note)
        top = f"model = '{model}'\nprecision = '{precision}'"
        (ready, *events, summary), sent, _ = live_events(folder, top, "", play, endpoint)
    received = arrivals(Path(ready["recording"]))
    median, rare = np.percentile([(now - received[frame]) / 1e6 for frame, now in published.items()], [50, 99])
    live = statistics.median(event["forecast_ms"] for event in events if event["event"] == "status")
    counts = sent["frames_sent"], summary["frames_recorded"], len(published), summary["windows_skipped"]
    print_row(precision, rate, *counts, *(f"{ms:.1f}" for ms in (alone, live, median, rare)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    seconds, size = parser.parse_args().seconds, SIZES["cylinder"]
    counts = "Sent", "Recorded", "Forecasts", "Skipped"
    print_row("Precision", "Hz", *counts, "Model alone", "Model, live", "Latency, median", "99th percentile")
    print_row(*["---"] * 10)
    with tempfile.TemporaryDirectory() as name:
        torch.save(Fno(size).state_dict(), Path(name, "checkpoint.pth"))
        model = import_checkpoint(Path(name, "checkpoint.pth"), size, sensed=2)
        np.save(Path(name, "frames.npy"), np.random.default_rng(0).standard_normal((200, 64, 128, 2), np.float32))
        for precision, rate in [("bf16", 400), ("f32", 200)]:
            with tempfile.TemporaryDirectory() as folder:
                follow(model, precision, rate, seconds, Path(folder))


if __name__ == "__main__":
    main()
