"""False alarms on long steady runs, and the delay of drift alerts beside river's ADWIN and Page-Hinkley."""

import argparse
import json
import math
import shutil
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from harness import BINARY, ROOT, live_events, print_row, wakecast
from numpy.typing import NDArray
from river import drift

# Rare enough to matter, and common enough to be measured.
WINDOWS_BETWEEN_FALSE_ALARMS = 2000
BASELINE_FRAMES, ONSET, PATIENCE = 4000, 500, 1000
POINTS = {"cylinder": ["re=160"], "foil": ["re=450", "angle=26"], "flame": ["re=160", "flame_speed=0.05"]}
# Kind, size, and the frames over which it grows.
FAULTS = {
    "speed +30 %": ("speed", 1.3, 0),
    "speed +8 %": ("speed", 1.08, 0),
    "speed ramp to +30 %": ("speed", 1.3, PATIENCE),
    "speed -15 %": ("speed", 0.85, 0),
    "camera moved half a cell": ("bump", 0.5, 0),
    "camera moved 2 cells": ("bump", 2, 0),
    "gain +10 %": ("gain", 1.1, 0),
    "noise doubled": ("noise", 2, 0),
    "seeding ramp to -10 %": ("seeding", 0.1, PATIENCE),
    "frozen": ("freeze", None, 0),
}
Frames = NDArray[np.float32]
Events = list[dict[str, Any]]


def with_offset(frames: Frames) -> Frames:
    changed = frames.copy()
    changed[:, 10:18, 20:32, 0] += 1
    return changed


JET_FAULTS: dict[str, Callable[[Frames], Frames]] = {
    "gain +25 %": lambda frames: frames * 1.25,
    "gain -20 %": lambda frames: frames * 0.8,
    "noise of 0.2 m/s": lambda frames: frames + np.random.default_rng(0).normal(0, 0.2, frames.shape).astype("f4"),
    "local offset of 1 m/s": with_offset,
    "camera moved 2 cells": lambda frames: np.concatenate([frames[:, :, 2:], frames[:, :, -2:]], 2),
    "v reversed": lambda frames: frames * np.array([1, -1], "f4"),
}


@dataclass
class Rival:
    """One of river's detectors on the window RMSE in units of its baseline deviation, from a warm start."""

    make: Callable[[], Any]
    baseline: list[float]

    def alarms(self, series: list[float]) -> Iterator[int]:
        mean, deviation = statistics.fmean(self.baseline), statistics.stdev(self.baseline)
        detector = self.make()
        for index, value in enumerate(self.baseline + series, -len(self.baseline)):
            detector.update((value - mean) / deviation)
            if detector.drift_detected and index >= 0:
                yield index


def tuned_rivals(baseline: list[float], steady: list[float]) -> dict[str, list[Rival]]:
    """For each variant, the most sensitive setting that keeps to the false alarm rate on `steady`."""

    def first_fit(makers: list[Callable[[], Any]]) -> Rival:
        rivals = (Rival(make, baseline) for make in makers)
        allowed = len(steady) / WINDOWS_BETWEEN_FALSE_ALARMS
        return next(rival for rival in rivals if sum(1 for _ in rival.alarms(steady)) <= allowed)

    def adwin(delta: float) -> Callable[[], Any]:
        return lambda: drift.ADWIN(delta=delta, clock=1, min_window_length=1)

    def page_hinkley(delta: float, threshold: float, mode: str) -> Callable[[], Any]:
        return lambda: drift.PageHinkley(min_instances=5, delta=delta, threshold=threshold, mode=mode)

    thresholds = [0.5 * 1.15**step for step in range(60)]
    variants = [(delta, mode) for delta in (0.25, 0.5, 1, 2) for mode in ("up", "both")]
    return {
        "ADWIN": [first_fit([adwin(0.999 * 2.0**-step) for step in range(200)])],
        "Page-Hinkley": [first_fit([page_hinkley(d, threshold, m) for threshold in thresholds]) for d, m in variants],
    }


@dataclass
class Trial:
    """A run with a fault from `onset` on. `closes` is the last frame of each scored window."""

    fault: str
    onset: int
    closes: list[int]
    rmse: list[float]
    alerts: list[int]

    @staticmethod
    def of(fault: str, onset: int, events: Events) -> "Trial":
        scores = [event for event in events if event["event"] == "score"]
        closes = [score["frame"] + len(score["rmse_by_lead"]) - 1 for score in scores]
        raised = [event for event in events if event.get("state") == "raised" and event["kind"] in ("drift", "data")]
        return Trial(fault, onset, closes, [score["rmse"] for score in scores], [alert["frame"] for alert in raised])

    def delay(self, rival: Rival | None) -> float:
        alarms = [self.closes[index] for index in rival.alarms(self.rmse)] if rival else self.alerts
        return next((frame - self.onset + 1 for frame in alarms if frame >= self.onset), math.inf)


def replay(folder: Path, top: str, source: str, data: Path) -> Events:
    (folder / "rig.toml").write_text(f"{top}\n[[source]]\nkind = 'file'\npath = '{data}'\n{source}")
    lines = subprocess.run([BINARY, "run", folder / "rig.toml", "--json"], capture_output=True, check=True).stdout
    return [json.loads(line) for line in lines.splitlines()]


def calibrate(folder: Path, model: Path, source: str, data: Path) -> tuple[str, list[float]]:
    """The top of a rig file with a new baseline, and the RMSE of that baseline's windows."""
    task, top = wakecast("inspect", model), f"model = '{model}'\nrecord.enabled = false"
    rmse = Trial.of("", 0, replay(folder, top, source, data)).rmse
    hours = WINDOWS_BETWEEN_FALSE_ALARMS * task["horizon"] * task["dt"] / 3600
    wakecast("calibrate", folder / "rig.toml", data, "-o", folder / "baseline.json", f"--false-alarm-hours={hours}")
    return f"{top}\nbaseline = 'baseline.json'", rmse


def virtual_rig(rig: str, folder: Path, steady_frames: int, seeds: int) -> tuple[list[Trial], dict[str, list[Rival]]]:
    def simulate(frames: int, seed: int, *more: str) -> list[object]:
        return [
            "simulate",
            rig,
            "--view=lab",
            *(f"--at={at}" for at in POINTS[rig]),
            f"--frames={frames}",
            f"--seed={seed}",
            *more,
        ]

    def stored(*arguments: Any) -> Path:
        shutil.rmtree(folder / "lab", ignore_errors=True)
        wakecast(*simulate(*arguments), "-o", folder)
        return folder / "lab"

    model, source = ROOT / f"models/{rig}.safetensors", f"calibration = '{ROOT / 'calibration' / rig}.toml'"
    top, baseline = calibrate(folder, model, source, stored(BASELINE_FRAMES, 100))
    steady = Trial.of(
        "", 0, live_events(folder, top, source, simulate(steady_frames, 101, "--key=rig/piv", "--rate=5000"))[0]
    )
    print(f"{rig}: {len(steady.alerts)} false alarms in {len(steady.rmse)} steady windows", flush=True)

    trials, dt = [], wakecast("inspect", model)["dt"]
    for index, (name, (kind, size, ramp)) in enumerate(FAULTS.items()):
        for seed in range(seeds if (rig, kind) != ("flame", "seeding") else 0):
            onset = ONSET + 3 * index + 5 * seed
            fault = (
                f"--fault={kind}{f'={size}' if size else ''}@{onset * dt}{f'..{(onset + ramp) * dt}' if ramp else ''}"
            )
            data = stored(onset + PATIENCE, seeds * index + seed, fault)
            trials.append(Trial.of(name, onset, replay(folder, top, source, data)))
    return trials, tuned_rivals(baseline, steady.rmse)


def jet(data: Path, folder: Path) -> tuple[list[Trial], dict[str, list[Rival]]]:
    """The first half of the test frames is the baseline, and the second half has the fault."""
    task = ["--window=10", "--horizon=10", "--grid=30x57", "--inputs=u,v", "--outputs=u,v", "--dt=0.0005"]
    model = folder / "jet.safetensors"
    wakecast("import", data / "checkpoint.pth", "-o", model, "--stats", data / "mean_std.pt", *task)

    def stored(frames: Frames) -> Path:
        np.save(folder / "frames.npy", frames)
        return folder / "frames.npy"

    def read(name: str) -> Frames:
        with h5py.File(data / name) as file:
            return np.stack([file["measured_data/u"], file["measured_data/v"]], -1).astype("f4")

    first, second = np.split(read("test.h5"), 2)
    top, baseline = calibrate(folder, model, "", stored(first))
    trials = [Trial.of(name, 0, replay(folder, top, "", stored(fault(second)))) for name, fault in JET_FAULTS.items()]
    # There are too few steady windows to tune on, so blocks of them are drawn again and again.
    steady = Trial.of("", 0, replay(folder, top, "", stored(read("test.h5"))))
    print(f"jet: {len(steady.alerts)} false alarms in {len(steady.rmse)} steady windows", flush=True)
    starts = np.random.default_rng(0).integers(0, len(steady.rmse) - 5, 2000)
    return trials, tuned_rivals(baseline, [value for start in starts for value in steady.rmse[start : start + 5]])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jet", type=Path, help="the folder with the jet's test.h5, checkpoint.pth and mean_std.pt")
    parser.add_argument("--steady-frames", type=int, default=80_000)
    parser.add_argument("--seeds", type=int, default=1)
    arguments = parser.parse_args()
    delays: dict[tuple[str, str], list[list[float]]] = {}
    for rig in [*POINTS, "jet"]:
        with tempfile.TemporaryDirectory() as folder:
            if rig == "jet":
                trials, rivals = jet(arguments.jet, Path(folder))
            else:
                trials, rivals = virtual_rig(rig, Path(folder), arguments.steady_frames, arguments.seeds)
        # Each rival gets the variant that turns out best on this rig's faults.
        best = [
            min(variants, key=lambda rival: statistics.median(trial.delay(rival) for trial in trials))
            for variants in rivals.values()
        ]
        for trial in trials:
            delays.setdefault((rig, trial.fault), []).append([trial.delay(rival) for rival in (None, *best)])

    def medians(rows: list[list[float]]) -> list[str]:
        return [f"{statistics.median(column):.0f}".replace("inf", "missed") for column in zip(*rows, strict=True)]

    print_row("Rig", "Fault", "wakecast", "ADWIN", "Page-Hinkley")
    print_row(*["---"] * 5)
    for (rig, fault), rows in delays.items():
        print_row(rig, fault, *medians(rows))
    print_row("all", "median", *medians([row for rows in delays.values() for row in rows]))


if __name__ == "__main__":
    main()
