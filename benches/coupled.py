"""Multiphysics Bench's baselines and remedies on regenerated data, one factor at a time, on an equal budget."""

import argparse
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from harness import BINARY, measured, print_row, wakecast
from numpy.typing import NDArray
from scipy.io import loadmat

# For each problem: its folder, the samples to train and to test on, and its fields with the supervised one first.
PROBLEMS = {
    "electro-fluid": ("E_flow", 1000, 100, ["ec_V", "u_flow", "v_flow"]),
    "elder": ("Elder", 400, 50, ["c_flow", "u_u", "u_v"]),
}
SIZES = {"electro-fluid": ["--width=16", "--modes=12,12"], "elder": ["--width=32", "--modes=16,16"]}


def variants(samples: int, supervised: str) -> dict[str, list[str]]:
    return {
        "FNO": [],
        "DeepONet": ["--family=deeponet", "--batch=16"],
        "FNO, physics-informed": ["--physics"],
        "FNO, without the remedies": ["--normalise=extremes", "--logarithm=none", "--balance=false"],
        "FNO, one field supervised": [f"--supervise={supervised}"],
        "FNO, physics-informed, one field supervised": ["--physics", f"--supervise={supervised}"],
        "FNO, a quarter of the samples": [f"--samples={samples // 4}"],
        "FNO, a twentieth of the samples": [f"--samples={samples // 20}"],
    }


def solution(folder: Path, field: str, sample: int) -> NDArray[np.float64]:
    steps = [f"{sample}/{step}.mat" for step in range(1, 11)] if folder.name == "Elder" else [f"{sample}.mat"]
    return np.array([loadmat(folder / field / step)[f"export_{field}"] for step in steps], np.float64)


def mean_error(training: Path, testing: Path, field: str, counts: tuple[int, int]) -> float:
    """The relative error of giving the mean of the training samples."""
    mean = sum(solution(training, field, sample + 1) for sample in range(counts[0])) / counts[0]
    truths = (solution(testing, field, sample + 1) for sample in range(counts[1]))
    return float(np.mean([np.linalg.norm(mean - truth) / np.linalg.norm(truth) for truth in truths]))


def compare(problem: str, data: Path, seconds: int) -> None:
    name, samples, tests, fields = PROBLEMS[problem]
    training, testing = data / "training" / name, data / "testing" / name
    for seed, (folder, count) in enumerate([(training, samples), (testing, tests)]):
        if not folder.exists():
            wakecast("simulate", problem, "-o", folder.parent, f"--samples={count}", f"--seed={seed}")

    def outcome(variant: tuple[str, list[str]]) -> list[str]:
        (label, flags), model = variant, data / f"{name} {variant[0]}.safetensors"
        flags = [*flags, *SIZES[problem] * label.startswith("FNO"), f"--seconds={seconds}", "--cache-memory=2048"]
        trained = measured("env", "RAYON_NUM_THREADS=1", BINARY, "train", training, "-o", model, *flags, "--json")
        found = {field["name"]: field for field in wakecast("eval", model, testing)["fields"]}
        errors = (f"{found[field]['rel_l2']:.4f}{' (collapsed)' * found[field]['collapsed']}" for field in fields)
        return [label, f"{trained['coarse_updates']} + {trained['updates']}", *errors]

    print_row(name, "Updates", *fields)
    print_row(*["---"] * 5)
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for row in pool.map(outcome, variants(samples, fields[0]).items()):
            print_row(*row)
    means = (f"{mean_error(training, testing, field, (samples, tests)):.4f}" for field in fields)
    print_row("The training mean", "", *means)
    print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="*", default=list(PROBLEMS))
    parser.add_argument("--seconds", type=int, default=150, help="for each training, on one core")
    parser.add_argument("--data", type=Path, help="keep the simulated samples here, and use those that are")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for problem in arguments.problems:
            compare(problem, arguments.data or Path(folder), arguments.seconds)


if __name__ == "__main__":
    main()
