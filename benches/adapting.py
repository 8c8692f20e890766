"""What the corrector and background fine-tuning gain, beside fine-tuning offline; their cost; and the intervals."""

import argparse
import math
import statistics
import tempfile
from pathlib import Path
from typing import Any

from harness import ROOT, import_jet, live_events, print_row, wakecast

from drift import POINTS, Events, replay

FRAMES = 3000
STEP_FRAME = 1500


def pooled(events: Events, key: str, frames: range) -> float:
    """The RMSE of the windows that begin in `frames`."""
    own = [event[key] ** 2 for event in events if event["event"] == "score" and event["frame"] in frames]
    return math.sqrt(statistics.fmean(own))


def coverage(events: Events, frames: range) -> str:
    own = [event["coverage"] for event in events if event["event"] == "score" and event["frame"] in frames]
    return f"{100 * statistics.fmean(share for share in own if share is not None):.1f} %"


def virtual_rig(rig: str, folder: Path, seconds: int) -> None:
    model, calibration = ROOT / f"models/{rig}.safetensors", ROOT / f"calibration/{rig}.toml"
    top, source, dt = f"model = '{model}'", f"calibration = '{calibration}'", wakecast("inspect", model)["dt"]
    simulate = ["simulate", rig, "--view=lab", *(f"--at={at}" for at in POINTS[rig])]
    wakecast(*simulate, f"--frames={FRAMES}", "--seed=1", "-o", folder / "old")
    wakecast(*simulate, f"--frames={FRAMES}", "--seed=2", f"--fault=speed=1.3@{STEP_FRAME * dt}", "-o", folder / "new")
    tuned = folder / "tuned.safetensors"
    wakecast("train", folder / "old/lab", "--from", model, "--calibration", calibration, "-o", tuned)

    def replayed(top: str) -> Events:
        return replay(folder, f"{top}\nrecord.enabled = false\nadapt.enabled = true", source, folder / "new/lab")

    corrected, late = replayed(top), range(800, 1000)
    frozen, offline = pooled(corrected, "rmse", late), pooled(replayed(f"model = '{tuned}'"), "rmse", late)

    def gain(rmse: float) -> str:
        return f"{rmse:.4g} ({100 * (frozen - rmse) / (frozen - offline):.0f} %)"

    frames = round(seconds / dt)
    sender: list[object] = [*simulate, f"--frames={frames}", "--seed=3", "--key=rig/piv"]
    live, sent, _ = live_events(folder, f"{top}\nadapt.enabled = true", source, sender)
    swaps, summary = [event for event in live if event["event"] == "swap"], live[-1]
    network = pooled(replayed(f"model = '{swaps[-1]['model']}'"), "rmse", late) if swaps else frozen
    lost = sent["frames_sent"] - summary["frames_recorded"] + summary["dropped"]["monitor"]
    print_row(
        rig,
        f"{frozen:.4g}",
        f"{offline:.4g}",
        gain(pooled(corrected, "adapted_rmse", late)),
        f"{gain(network)}, in {len(swaps)} swaps",
        gain(pooled(live, "adapted_rmse", range(frames - 1000, frames))),
        f"{lost} in {sent['seconds']:.0f} s",
        summary["windows_skipped"],
        f"{coverage(corrected, range(STEP_FRAME))}; {coverage(corrected, range(STEP_FRAME, STEP_FRAME + 1000))}",
        f"{wakecast('bench', model)['adapt_ms']:.2f}",
    )


def unharmed(name: str, model: Path, *data: object) -> None:
    found: dict[str, Any] = wakecast("eval", model, *data, "--adapt")
    print_row(name, f"{found['rmse']:.4g}", f"{found['adapted_rmse']:.4g}", f"{100 * found['coverage']:.1f} %")


def stored_data(jet: Path, folder: Path) -> None:
    print_row("Data and model", "Frozen", "Adapted", "Coverage")
    print_row(*["---"] * 4)
    wakecast("train", jet / "train.h5", "-o", folder / "own.safetensors")
    for name, model in [("from `train`", folder / "own.safetensors"), ("imported", import_jet(jet, folder))]:
        unharmed(f"jet, {name}", model, jet / "test.h5")
        wakecast("eval", model, jet / "train.h5", "--save-corrector", folder / "warm.safetensors")
        unharmed("the same, warmed on its training frames", folder / "warm.safetensors", jet / "test.h5")
    for rig in POINTS:
        wakecast("simulate", rig, "--view=simulation", "--frames=150", "-o", folder / rig)
        unharmed(f"{rig}, its own training sweep", ROOT / f"models/{rig}.safetensors", folder / rig / "simulation")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jet", type=Path, help="the folder with the jet's train.h5, test.h5 and checkpoint")
    parser.add_argument("--seconds", type=int, default=60, help="of each live run")
    parser.add_argument("--rigs", nargs="*", default=list(POINTS))
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        stored_data(arguments.jet, Path(folder))
    columns = ["Frozen", "Offline", "Corrector", "Background", "Both", "Frames lost", "Skipped", "Coverage", "ms"]
    print()
    print_row("Rig", *columns)
    print_row(*["---"] * 10)
    for rig in arguments.rigs:
        with tempfile.TemporaryDirectory() as folder:
            virtual_rig(rig, Path(folder), arguments.seconds)


if __name__ == "__main__":
    main()
