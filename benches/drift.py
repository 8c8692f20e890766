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
from harness import BINARY, ROOT, import_jet, live_events, print_row, wakecast
from numpy.typing import NDArray
from river import drift

# Rare enough to matter, and common enough to be measured.
WINDOWS_BETWEEN_FALSE_ALARMS = 2000
BASELINE_FRAMES, ONSET, PATIENCE = 4000, 500, 1000
POINTS = {"cylinder": ["re=160"], "foil": ["re=450", "angle=26"], "flame": ["re=160", "flame_speed=0.05"]}
# A faint and a gross size of each, and the frames over which it grows.
FAULTS = {
    "speed step": ("speed", (1.02, 1.3), 0),
    "speed ramp": ("speed", (1.03, 1.3), PATIENCE),
    "slowing": ("speed", (0.98, 0.85), 0),
    "camera moved": ("bump", (0.2, 2), 0),
    "gain": ("gain", (1.01, 1.1), 0),
    "noise": ("noise", (1.15, 2), 0),
    "seeding ramp": ("seeding", (0.005, 0.1), PATIENCE),
    "frozen": ("freeze", (None,), 0),
}
Frames = NDArray[np.float32]
Events = list[dict[str, Any]]


def with_offset(frames: Frames, size: float) -> Frames:
    changed = frames.copy()
    changed[:, 10:18, 20:32, 0] += size
    return changed


def with_noise(frames: Frames, size: float) -> Frames:
    return frames + np.random.default_rng(0).normal(0, size, frames.shape).astype("f4")


def moved(frames: Frames, cells: float) -> Frames:
    return np.concatenate([frames[:, :, int(cells) :], frames[:, :, -int(cells) :]], 2)


JET_FAULTS: dict[str, tuple[Callable[[Frames, float], Frames], tuple[float, float]]] = {
    "gain": (lambda frames, size: frames * size, (1.1, 1.25)),
    "loss of gain": (lambda frames, size: frames * size, (0.9, 0.8)),
    "noise": (with_noise, (0.1, 0.3)),
    "local offset": (with_offset, (0.5, 1.5)),
    "camera moved": (moved, (1, 3)),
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
    faint: bool = False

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
    # The rivals have no smallest rise either.
    settings = [f"--false-alarm-hours={hours}", "--smallest-rise=0"]
    wakecast("calibrate", folder / "rig.toml", data, "-o", folder / "baseline.json", *settings)
    return f"{top}\nbaseline = 'baseline.json'", rmse


def virtual_rig(rig: str, folder: Path, steady_frames: int) -> tuple[list[Trial], dict[str, list[Rival]]]:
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

    trials: list[Trial] = []
    dt = wakecast("inspect", model)["dt"]
    for name, (kind, sizes, ramp) in FAULTS.items():
        for size in sizes if (rig, kind) != ("flame", "seeding") else ():
            onset = ONSET + 3 * len(trials)
            times = f"{onset * dt}..{(onset + ramp) * dt}" if ramp else f"{onset * dt}"
            data = stored(onset + PATIENCE, len(trials), f"--fault={kind}{f'={size}' if size else ''}@{times}")
            trials.append(Trial.of(f"{name}{f' {size}' if size else ''}", onset, replay(folder, top, source, data)))
            trials[-1].faint = size == sizes[0] and len(sizes) > 1
    return trials, tuned_rivals(baseline, steady.rmse)


def jet(data: Path, folder: Path) -> tuple[list[Trial], dict[str, list[Rival]]]:
    """The first half of the test frames is the baseline, and the second half has the fault."""
    model = import_jet(data, folder)

    def stored(frames: Frames) -> Path:
        np.save(folder / "frames.npy", frames)
        return folder / "frames.npy"

    def read(name: str) -> Frames:
        with h5py.File(data / name) as file:
            return np.stack([file["measured_data/u"], file["measured_data/v"]], -1).astype("f4")

    first, second = np.split(read("test.h5"), 2)
    top, baseline = calibrate(folder, model, "", stored(first))
    trials: list[Trial] = []
    for name, (fault, sizes) in JET_FAULTS.items():
        for size in sizes:
            trials.append(Trial.of(f"{name} {size}", 0, replay(folder, top, "", stored(fault(second, size)))))
            trials[-1].faint = size == sizes[0]
    steady = Trial.of("", 0, replay(folder, top, "", stored(read("test.h5"))))
    print(f"jet: {len(steady.alerts)} false alarms in {len(steady.rmse)} steady windows", flush=True)
    # Those are too few to tune on, so the rivals get a long normal series of their mean, spread and correlation.
    random, known = np.random.default_rng(0), np.array(steady.rmse)
    memory, series = np.corrcoef(known[1:], known[:-1])[0, 1], [0.0]
    for shock in random.normal(size=5 * WINDOWS_BETWEEN_FALSE_ALARMS):
        series.append(memory * series[-1] + math.sqrt(1 - memory**2) * shock)
    return trials, tuned_rivals(baseline, list(known.mean() + known.std(ddof=1) * np.array(series)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jet", type=Path, help="the folder with the jet's test.h5, checkpoint.pth and mean_std.pt")
    parser.add_argument("--steady-frames", type=int, default=80_000)
    arguments = parser.parse_args()
    delays: list[tuple[str, Trial, list[float]]] = []
    for rig in [*POINTS, "jet"]:
        with tempfile.TemporaryDirectory() as folder:
            if rig == "jet":
                trials, rivals = jet(arguments.jet, Path(folder))
            else:
                trials, rivals = virtual_rig(rig, Path(folder), arguments.steady_frames)
        # Each rival gets the variant that turns out best on this rig's faults.
        best = [
            min(variants, key=lambda rival: statistics.median(trial.delay(rival) for trial in trials))
            for variants in rivals.values()
        ]
        for trial in trials:
            delays.append((rig, trial, [trial.delay(rival) for rival in (None, *best)]))

    def medians(rows: list[list[float]]) -> list[str]:
        return [f"{statistics.median(column):.0f}".replace("inf", "missed") for column in zip(*rows, strict=True)]

    print_row("Rig", "Fault", "wakecast", "ADWIN", "Page-Hinkley")
    print_row(*["---"] * 5)
    for rig, trial, row in delays:
        print_row(rig, trial.fault, *medians([row]))
    for label, kinds in [("faint", [True]), ("gross", [False]), ("all", [True, False])]:
        print_row(label, "median", *medians([row for _, trial, row in delays if trial.faint in kinds]))


if __name__ == "__main__":
    main()
