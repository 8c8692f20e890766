"""Real exports, and the senders in `examples`."""

import json
import shutil
import subprocess
import sys
import tarfile

import h5py
import numpy as np
import pytest
from conftest import BINARY, ROOT, SHARED, wakecast

EXPORTS = SHARED / "piv-exports"
EXPECTED = json.loads((EXPORTS / "expected.json").read_text()) if EXPORTS.exists() else {}
TEXT = [name for name in EXPECTED if not name.lower().endswith("vc7")]


def assert_as_expected(found, name):
    for key in ("rows", "columns", "missing", "mean_u", "mean_v"):
        assert found[key] == pytest.approx(EXPECTED[name][key], rel=1e-5), key


@pytest.mark.parametrize("name", TEXT)
def test_a_real_export_gives_its_values_however_it_is_saved(name, tmp_path):
    found = wakecast("inspect", EXPORTS / name)
    assert_as_expected(found, name)
    stated = {"pixel": "px"}.get(EXPECTED[name]["units"]["xy"], EXPECTED[name]["units"]["xy"])
    assert found["length_unit"] == stated
    lines = (EXPORTS / name).read_text().splitlines()
    first = next(index for index, line in enumerate(lines) if line.strip()[0] in "-0123456789")
    separator = "," if name.startswith(("pivlab", "tsi")) else None
    european = [";".join(field.strip().replace(".", ",") for field in line.split(separator)) for line in lines[first:]]
    for variant in [
        "\ufeff" + "\r\n".join(lines),
        "\n".join(lines[:first] + european),
        "Tunnel run of 3 May\n\n" + "\n\n".join(lines),
        "\n".join(lines).upper(),
    ]:
        (tmp_path / "saved.txt").write_text(variant)
        assert_as_expected(wakecast("inspect", tmp_path / "saved.txt"), name)


def test_the_jets_full_size_exports_score_through_init_as_its_test_frames_do(
    jet, jet_model, jet_frames, start, endpoint, tmp_path
):
    with tarfile.open(jet / "exports.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    files = sorted((tmp_path / "exports").iterdir())
    folder = ["--folder", tmp_path / "incoming"]
    wakecast("init", files[0], "--model", jet_model, "-o", tmp_path / "jet.toml", "--rate=2000", *folder)
    daemon = start(f"zenoh.listen = ['{endpoint}']\n" + (tmp_path / "jet.toml").read_text())
    for file in reversed(files):
        shutil.copy(file, tmp_path / "incoming")
    daemon.wait_for("status", frames_recorded=40)
    summary = daemon.stop()
    np.save(tmp_path / "first.npy", jet_frames[:40])
    expected = wakecast("eval", jet_model, tmp_path / "first.npy")
    for key in ("windows", "rmse", "frmse_high", "persistence_rmse"):
        assert summary[key] == pytest.approx(expected[key], rel=1e-5)
    assert wakecast("inspect", daemon.recording)["columns"] == 114


@pytest.fixture
def received(start, endpoint, tmp_path):
    """Runs a sender against a source of this kind. Returns the frames, which do not fit the model, and its output."""

    def received(source, command):
        daemon = start(f"model = '{ROOT}/models/cylinder.safetensors'\nzenoh.listen = ['{endpoint}']\n{source}")
        printed = subprocess.run(command, check=True, timeout=300, capture_output=True, text=True).stdout
        daemon.wait_for("alert", kind="data")
        daemon.stop()
        subprocess.run([BINARY, "export", daemon.recording, "--rejected", "-o", tmp_path / "out"], check=True)
        with h5py.File(next((tmp_path / "out").iterdir())) as file:
            return np.stack([file["measured_data/u"], file["measured_data/v"]], -1), printed

    return received


ZENOH = "[[source]]\nkind = 'zenoh'\nkey = 'rig/piv'"


@pytest.mark.parametrize("name", [name for name in EXPECTED if name not in TEXT])
def test_the_davis_sender_sends_the_files_values(name, received, endpoint):
    command = [sys.executable, ROOT / "examples/davis_sender.py", EXPORTS / name, "--rate=10", f"--connect={endpoint}"]
    (field,), printed = received(ZENOH, command)
    means = {"mean_u": np.nanmean(field[..., 0]), "mean_v": np.nanmean(field[..., 1])}
    rows, columns, _ = field.shape
    assert_as_expected({"rows": rows, "columns": columns, "missing": np.isnan(field[..., 0]).sum(), **means}, name)
    assert f"grid = [{rows}, {columns}]" in printed


def test_the_openpiv_sender_gives_metres_a_second_with_y_upwards(received, endpoint, tmp_path):
    from imageio.v3 import imwrite

    particles = (255 * (np.random.default_rng(0).random((96, 128)) > 0.95)).astype("u1")
    images = [tmp_path / f"{index}.png" for index in range(3)]
    for index, path in enumerate(images):
        imwrite(path, np.roll(particles, (-2 * index, 3 * index), (0, 1)))
    settings = ["--pixel-size=1e-4", "--rate=100", f"--connect={endpoint}"]
    fields, _ = received(ZENOH, [sys.executable, ROOT / "examples/openpiv_sender.py", *images, *settings])
    assert fields.shape == (2, 5, 7, 2) and np.nanmedian(fields, (0, 1, 2)) == pytest.approx([0.03, 0.02], rel=0.02)


@pytest.mark.skipif(not shutil.which("octave"), reason="GNU Octave is not here")
def test_the_matlab_sender_keeps_rows_columns_and_channels_apart(received, another_port):
    script = (
        f"pkg load instrument-control; addpath('{ROOT}/examples'); c = tcpclient('127.0.0.1', {another_port});"
        "u = [1 2 3; 4 5 NaN]; for n = -1:1 wakecast_send(c, cat(3, u + n, -u), n, n / 10); end"
    )
    fields, _ = received(f"[[source]]\nkind = 'tcp'\nlisten = '127.0.0.1:{another_port}'", ["octave", "--eval", script])
    u = np.array([[1, 2, 3], [4, 5, np.nan]])
    np.testing.assert_array_equal(fields, [np.stack([u + number, -u], -1) for number in (-1, 0, 1)])
