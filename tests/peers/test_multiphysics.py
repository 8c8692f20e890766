"""Multiphysics Bench's folders as SciPy writes them, and ours as SciPy reads them."""

import subprocess

import numpy as np
import pytest
from conftest import BINARY, wakecast
from scipy.io import loadmat, savemat

PROBLEMS = {
    "TE_heat": ["mater", "Ez", "T"],
    "NS_heat": ["Q_heat", "u_u", "u_v", "T"],
    "E_flow": ["kappa", "ec_V", "u_flow", "v_flow"],
    "MHD": ["Br", "Jx", "Jy", "Jz", "u_u", "u_v"],
    "VA": ["rho_water", "p_t", "Sxx", "Sxy", "Syy", "x_u", "x_v"],
    "Elder": ["S_c", "u_u", "u_v", "c_flow"],
}
SMALL = ["--width=12", "--layers=2", "--modes=6,6", "--updates=400"]


def write(folder, problem, samples=30):
    """Each field is a smooth function of the given one, on a scale of its own. Returns the channels' values."""
    random, (y, x), arrays = np.random.default_rng(0), np.mgrid[:12, :20] / 10, {}
    for sample in range(1, samples + 1):
        given = np.exp(np.sin(random.uniform(1, 3) * x + random.uniform(-2, 2) * y))
        for index, field in enumerate(PROBLEMS[problem]):
            for step in range(11 if problem == "Elder" else 1):
                values = 1000.0 ** (index - 3) * (np.log(given) + 0.2 * index * y + 0.1 * step) if index else given
                if field == "Ez" or (problem == "VA" and index):
                    values = values * (1 - 2j)
                path = folder / problem / field / (f"{sample}/{step}.mat" if problem == "Elder" else f"{sample}.mat")
                path.parent.mkdir(parents=True, exist_ok=True)
                savemat(path, {f"export_{field}{sample % 2 or ''}": values}, do_compression=sample % 3 == 0)
                parts = {"_re": values.real, "_im": values.imag} if np.iscomplexobj(values) else {"": values}
                for suffix, part in parts.items():
                    arrays.setdefault(field + suffix, []).append(part)
            savemat(folder / problem / field / f"range_all{field}.mat", {"range": [[0, 1]]})
    return folder / problem, {name: np.array(all).reshape(samples, -1, 12, 20) for name, all in arrays.items()}


@pytest.mark.parametrize("problem", PROBLEMS)
def test_each_problem_trains_and_its_table_is_that_of_numpy(problem, tmp_path):
    (folder, arrays), model = write(tmp_path, problem), tmp_path / "model.safetensors"
    assert wakecast("train", folder, "-o", model, *SMALL)["collapsed"] == []
    task, found = wakecast("inspect", model), wakecast("eval", model, folder)
    assert [field["name"] for field in found["fields"]] == list(arrays)[1:] and found["windows"] == 30

    np.save(tmp_path / "input.npy", np.stack([arrays[name][:, :1] for name in task["inputs"]], -1))
    wakecast("predict", model, tmp_path / "input.npy", "-o", tmp_path / "output.npy")
    for field, output in zip(found["fields"], np.moveaxis(np.load(tmp_path / "output.npy"), -1, 0), strict=True):
        truth = arrays[field["name"]][:, -task["horizon"] :].reshape(30, -1)
        error = output.reshape(30, -1) - truth
        relative = np.linalg.norm(error, axis=1) / np.linalg.norm(truth, axis=1)
        expected = [np.sqrt(np.mean(error**2, 1)).mean(), relative.mean(), np.abs(error).max(1).mean()]
        assert [field[key] for key in ("rmse", "rel_l2", "max_error")] == pytest.approx(expected, rel=1e-3, abs=0)
        assert field["rel_l2"] < 0.15 and not field["collapsed"]


@pytest.mark.parametrize(
    ("problem", "file", "content", "cause"),
    [
        ("MHD", "Jy/7.mat", None, "is missing"),
        ("MHD", "Br/7.mat", None, "is missing"),
        ("Elder", "u_v/3/10.mat", None, "is missing"),
        ("VA", "Sxy/2.mat", {"a": np.zeros((20, 12))}, "is 20 x 12"),
        ("NS_heat", "T/2.mat", {"a": np.full((12, 20), 1j)}, "is complex"),
        ("TE_heat", "T/2.mat", {"a": np.zeros((12, 20)), "b": 1}, "more than one"),
        ("E_flow", "ec_V/8.mat", {"a": "text"}, "numeric"),
    ],
)
def test_a_missing_or_mismatched_sample_is_named(problem, file, content, cause, tmp_path):
    folder, _ = write(tmp_path, problem, samples=8)
    savemat(folder / file, content) if content else (folder / file).unlink()
    done = subprocess.run([BINARY, "train", folder, "-o", tmp_path / "m"], capture_output=True, text=True)
    assert done.returncode == 1 and str(folder / file) in done.stderr and cause in done.stderr


def test_scipy_reads_the_simulated_problems_the_right_way_up(tmp_path):
    for problem in ("elder", "electro-fluid"):
        wakecast("simulate", problem, "-o", tmp_path, "--samples=1")
    brine = loadmat(tmp_path / "Elder/c_flow/1/1.mat")["export_c_flow"]
    assert brine.shape == (128, 128) and brine[-1, 70:].min() > 0.8 > brine[-1, :50].max() and brine[0].max() < 0.05
    volts, speed = (loadmat(tmp_path / f"E_flow/{name}/1.mat")[f"export_{name}"] for name in ("ec_V", "u_flow"))
    assert volts[:, [0, -1]].min() > 60 and volts.min() == 0 and -6e-3 < speed[:, 0].mean() < -5e-3
