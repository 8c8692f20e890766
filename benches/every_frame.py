"""Forecast and score at every frame of the virtual cylinder's stream, and count what is skipped."""

import argparse
import itertools
import tempfile
from pathlib import Path

from harness import ROOT, live_run, print_row, wakecast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--rates", type=int, nargs="+", default=[400])
    arguments = parser.parse_args()
    print_row("Sender", "Hz", "Sent", "Recorded", "Windows scored", "Skipped", "ms a forecast", "MB")
    print_row(*["---"] * 8)
    rig = ["simulate", "cylinder", "--view=lab", "--at=re=168"]
    for rate, command in itertools.product(arguments.rates, ["play", "simulate"]):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            wakecast(*rig, "--frames=2000", "-o", folder)
            sender = ["play", str(folder / "lab")] if command == "play" else rig
            run = live_run(
                folder,
                f"model = '{ROOT / 'models/cylinder.safetensors'}'\nstride = 1",
                f"calibration = '{ROOT / 'calibration/cylinder.toml'}'",
                [*sender, f"--rate={rate}", f"--frames={rate * arguments.seconds}"],
            )
            print_row(
                f"`{command}`",
                rate,
                f"{run.sent['frames_sent']} in {run.sent['seconds']:.1f} s",
                run.summary["frames_recorded"],
                run.summary["windows"],
                run.summary["windows_skipped"],
                f"{run.forecast_ms:.2f}",
                f"{run.peak_mb:.0f}",
            )


if __name__ == "__main__":
    main()
