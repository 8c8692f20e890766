"""Forecast and score at every frame of the virtual cylinder's stream, and count what is skipped."""

import argparse
import tempfile
from pathlib import Path

from harness import ROOT, live_run, print_row, wakecast


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--rates", type=int, nargs="+", default=[400])
    arguments = parser.parse_args()
    print_row("Hz", "Sent", "Recorded", "Windows scored", "Skipped", "ms a forecast", "MB")
    print_row(*["---"] * 7)
    for rate in arguments.rates:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            wakecast("simulate", "cylinder", "--view=lab", "--at=re=168", "--frames=2000", "-o", folder)
            run = live_run(
                folder,
                f"model = '{ROOT / 'models/cylinder.safetensors'}'\nstride = 1",
                f"calibration = '{ROOT / 'calibration/cylinder.toml'}'",
                [folder / "lab", f"--rate={rate}", f"--frames={rate * arguments.seconds}"],
            )
            print_row(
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
