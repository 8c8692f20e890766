"""RealPDEBench's five scenarios, in files that h5py and Hugging Face `datasets` wrote in its layouts."""

import json

import datasets
import h5py
import numpy as np
import pytest
from conftest import wakecast
from safetensors import safe_open

FRAMES = 40
TINY = ["--window=2", "--width=4", "--layers=1", "--modes=2,2", "--updates=30"]
# Names of four operating points; the grid that the model sees; the strides on real and simulated files.
SCENARIOS = {
    "cylinder": (["1800.h5", "3000.h5", "10031.h5", "12000.h5"], (64, 128), 1, 2),
    "controlled-cylinder": (["1781_0.5.h5", "1781_1.h5", "2625_0.5.h5", "9843_1.4.h5"], (64, 128), 1, 2),
    "fsi": (["3272_18.2_0.8.h5", "4955_18.2_0.8.h5", "6000_20.8_0.8.h5", "9068_20.8_0.8.h5"], (64, 64), 2, 2),
    "foil": (["2968_0.0.h5", "2968_5.0.h5", "7500_10.0.h5", "17031_20.0.h5"], (64, 128), 2, 2),
    "combustion": (["0NH3_0.75.h5", "20NH3_1.h5", "40NH3_1.1.h5", "80NH3_1.3.h5"], (64, 64), 2, 2),
}


def fields(grid, stride, channels, point):
    """(channel, time, row, column). What the stride passes over is junk."""
    c, t, r, k = np.ogrid[:channels, :FRAMES, : grid[0], : grid[1]]
    stored = np.full((channels, FRAMES, grid[0] * stride, grid[1] * stride), 1e3, "f4")
    stored[..., ::stride, ::stride] = 2 + np.sin(0.2 * k - (0.3 + 0.02 * point) * t + c) + 0.01 * r
    return stored


def write_part(roots, scenario, part):
    names, grid, *strides = SCENARIOS[scenario]
    flame, simulated, rows = scenario == "combustion", part == "numerical", []
    for point, name in enumerate(names):
        data = fields(grid, strides[simulated], (16 if simulated else 1) if flame else 2 + simulated, point)
        if not flame and not simulated:
            data[:, :, :8, :8] = 0
        if flame:
            columns = {"observed": data[0]} | ({"numerical": np.moveaxis(data[1:], 0, -1)} if simulated else {})
            stored = {(part, "trajectory"): data[0]}
            if simulated:
                stored = {("surrogate", "measured_data"): data[0], (part, "measured_data"): columns["numerical"]}
        else:
            columns = dict(zip("uvp", data, strict=False))
            stored = {(part, f"measured_data/{channel}"): values for channel, values in columns.items()}
        times = 0.005 * np.arange(FRAMES)
        for (folder, dataset), values in (stored | {(part, "t"): times}).items():
            (roots["hdf5"] / folder).mkdir(parents=True, exist_ok=True)
            with h5py.File(roots["hdf5"] / folder / name, "a") as file:
                file[dataset] = values
        shape = dict(zip(["shape_t", "shape_h", "shape_w"], data.shape[1:], strict=True))
        columns |= {"t": times.astype("f4" if simulated else "f8"), "x": np.zeros(data.shape[2:])}
        rows.append({"sim_id": name, **{key: values.tobytes() for key, values in columns.items()}, **shape})
    datasets.Dataset.from_list(rows).save_to_disk(roots["arrow"] / "hf_dataset" / part, num_shards=2)

    windows = {"train": [(names[0], range(30)), (names[1], range(30))], "val": [(names[2], [0, 9])]}
    for subset, listed in (windows | {"test": [(names[3], [1, 5, 17])]}).items():
        entries = [{"sim_id": name, "time_id": start} for name, starts in listed for start in starts]
        for root in roots.values():
            (root / "hf_dataset").mkdir(exist_ok=True)
            (root / "hf_dataset" / f"{subset}_index_{part}.json").write_text(json.dumps(entries))


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_both_layouts_give_the_same_table(scenario, tmp_path):
    roots = {layout: tmp_path / layout for layout in ("hdf5", "arrow")}
    for part in ("real", "numerical"):
        write_part(roots, scenario, part)
    tables = []
    for root in roots.values():
        results = wakecast("protocol", root, "-o", root / "models", f"--preset={scenario}", "--horizon=2", *TINY)[
            "results"
        ]
        tables.append([row["figures"] for row in results])
        listed = wakecast("eval", root / "models/real.safetensors", root, "--split=test")
        assert listed["windows"] == results[1]["figures"][0]["windows"] == 3
        assert listed["rmse"] == pytest.approx(results[1]["figures"][0]["rmse"], rel=1e-9)
        assert listed["max_error"] < 10
    assert tables[0] == tables[1]
    assert wakecast("inspect", roots["arrow"])["missing"] == (0 if scenario == "combustion" else 4 * FRAMES * 64)
    if scenario == "controlled-cylinder":
        scales = wakecast("inspect", roots["arrow"] / "models/real.safetensors")["normaliser"]["inputs"]
        assert (scales[3]["mean"], scales[4]["mean"]) == (1781, 0.75)


def test_datasets_reads_an_export_and_so_does_eval(jet, jet_frames, jet_model, start, tmp_path):
    daemon = start(f"model = '{jet_model.name}'\n[[source]]\nkind = 'file'\npath = '{jet / 'test.h5'}'")
    live = daemon.wait_for("summary")
    wakecast("export", daemon.recording, "-o", tmp_path / "jet", "--format=arrow")
    (row,) = datasets.load_from_disk(tmp_path / "jet/hf_dataset/real")
    assert (row["shape_t"], row["shape_h"], row["shape_w"]) == (400, 30, 57)
    assert row["v"] == jet_frames[..., 1].tobytes()
    index = {
        name: json.loads((tmp_path / f"jet/hf_dataset/{name}_index_real.json").read_text()) for name in ("train", "val")
    }
    assert index["train"][-1]["time_id"] + 20 <= index["val"][0]["time_id"]
    assert wakecast("eval", jet_model, tmp_path / "jet")["rmse"] == live["rmse"]


def test_weights_go_back_under_their_names_with_complex_ones_complex(jet_model, tmp_path):
    wakecast("export", jet_model, "-o", tmp_path / "weights.safetensors")
    with safe_open(tmp_path / "weights.safetensors", "numpy") as back, safe_open(jet_model, "numpy") as model:
        assert set(back.keys()) - set(model.keys()) == {f"bns.{layer}.num_batches_tracked" for layer in range(4)}
        pairs = model.get_tensor("spectral_convs.2.weights3")
        assert np.array_equal(back.get_tensor("spectral_convs.2.weights3"), pairs[..., 0] + 1j * pairs[..., 1])


def test_the_defaults_match_neuraloperator_on_the_jet(jet, tmp_path):
    wakecast("train", jet / "train.h5", "-o", tmp_path / "model", "--window=10", "--horizon=10")
    assert wakecast("eval", tmp_path / "model", jet / "test.h5")["rmse"] <= 0.433
