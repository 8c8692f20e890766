"""The jet's model gives PyTorch's scores, however the frames reach it."""

import hashlib
import json
import os
import struct
import subprocess
import sys
import tty
import zlib

import h5py
import numpy as np
import pytest
from cobs import cobs
from conftest import BINARY, ROOT, wakecast
from mcap.reader import make_reader
from safetensors import safe_open
from sender import Sender, encode
from subscriber import decode


def assert_scores(found, jet):
    for key, expected in json.loads((jet / "expected.json").read_text()).items():
        assert found[key] == pytest.approx(expected, rel=1e-4), key


def example_rig(endpoint):
    return (ROOT / "examples/rig.toml").read_text().replace("tcp/127.0.0.1:7447", endpoint)


def assert_export(recording, frames, folder):
    wakecast("export", recording, "-o", folder)
    (path,) = folder.iterdir()
    with h5py.File(path) as file:
        exported = np.stack([file["measured_data/u"], file["measured_data/v"]], -1)
        assert (exported.dtype, exported.shape, exported.tobytes()) == (frames.dtype, frames.shape, frames.tobytes())
        assert file["frame"][:].tolist() == list(range(len(frames)))
        assert file["x"].shape == file["y"].shape == frames.shape[1:3]
        return file["measured_data/u"].attrs["units"], file["t"][:]


@pytest.mark.parametrize("path", [[], ["--plain"]])
def test_eval(jet, jet_model, path):
    assert_scores(wakecast("eval", jet_model, jet / "test.h5", *path), jet)


def test_the_examples_over_zenoh_then_the_recording_and_its_export(
    jet, jet_frames, jet_model, start, endpoint, tmp_path
):
    daemon = start(example_rig(endpoint))
    example = [sys.executable, ROOT / "examples/subscriber.py", "--connect", endpoint]
    with subprocess.Popen(example, stdout=subprocess.PIPE, text=True) as subscriber:
        try:
            assert subscriber.stdout.readline()
            subprocess.run(
                [sys.executable, ROOT / "examples/sender.py", jet / "test.h5", "--connect", endpoint], check=True
            )
            summary = daemon.stop()
            printed = subscriber.communicate(timeout=60)[0]
        finally:
            subscriber.kill()
    assert_scores(summary, jet)
    assert (summary["frames_received"], summary["frames_recorded"], summary["frames_lost"]) == (400, 400, 0)
    assert "forecast for frame 390: shape (30, 57, 2)" in printed
    assert "score from frame 390" in printed
    assert "summary: 39 windows, RMSE 0.4641" in printed

    assert_scores(wakecast("eval", jet_model, daemon.recording), jet)
    assert assert_export(daemon.recording, jet_frames, tmp_path / "export")[0] == "m/s"
    assert_scores(wakecast("eval", jet_model, tmp_path / "export"), jet)


def test_subscribers_get_the_adapted_forecast_and_intervals_that_cover(jet, jet_frames, jet_model, start, endpoint):
    daemon, got = start(f"{example_rig(endpoint)}\n[adapt]\nfine_tune = false"), {"forecast": {}, "interval": {}}

    def take(sample):
        got[str(sample.key_expr).split("/")[2]].update([decode(sample.payload.to_bytes())])

    with Sender(endpoint) as sender:
        sender.session.declare_subscriber("wakecast/*/*/1", take)
        daemon.wait_for("status")
        for number, field in enumerate(jet_frames):
            sender.send(field, number)
        daemon.wait_for("status", windows=39)
        summary = daemon.stop()
    assert_scores(summary, jet)
    assert summary["adapted_rmse"] < 0.98 * summary["rmse"] and 0.88 < summary["coverage"] < 0.92
    errors = np.array([got["forecast"][number] - jet_frames[number] for number in range(10, 400, 10)])
    widths = np.array([got["interval"][number] for number in range(10, 400, 10)])
    assert np.sqrt(np.mean(errors**2)) == pytest.approx(summary["adapted_rmse_by_lead"][0], rel=1e-4)
    assert np.isnan(widths[0]).all() and 0.88 < np.mean(np.abs(errors[1:]) <= widths[1:]) < 0.92


def test_a_pseudo_terminal(jet, jet_frames, jet_model, start, endpoint):
    device, port = os.openpty()
    tty.setraw(port)
    source = f"[[source]]\nkind = 'serial'\nport = '{os.ttyname(port)}'"
    daemon = start(f"model = '{jet_model.name}'\nzenoh.listen = ['{endpoint}']\n{source}")
    with open(device, "wb") as line:
        for number, field in enumerate(jet_frames):
            message = encode(field, number)
            line.write(cobs.encode(message + struct.pack("<I", zlib.crc32(message))) + b"\0")
        line.flush()
        daemon.wait_for("status", frames_received=400)
        assert_scores(daemon.stop(), jet)
    os.close(port)


@pytest.mark.parametrize("dtype", ["<f4", "<f8", "<u2", "<i2", "u1"])
def test_every_sample_type_is_exported_bit_for_bit_after_a_kill(dtype, jet_model, start, endpoint, tmp_path):
    noise = np.random.default_rng(0).bytes(50 * 30 * 57 * 2 * np.dtype(dtype).itemsize)
    frames = np.frombuffer(noise, dtype).reshape(50, 30, 57, 2)
    daemon = start(example_rig(endpoint))
    with Sender(endpoint) as sender:
        for number, field in enumerate(frames):
            sender.send(field, number, number / 7)
    daemon.wait_for("status", frames_recorded=50)
    daemon.process.kill()
    daemon.process.wait()
    assert assert_export(daemon.recording, frames, tmp_path / "export")[1].tolist() == [n / 7 for n in range(50)]


def test_python_reads_the_recording_and_the_model(jet, jet_frames, jet_model, start):
    rig = f"model = '{jet_model.name}'\n[[source]]\nkind = 'file'\npath = '{jet / 'test.h5'}'"
    daemon = start(rig)
    summary = daemon.wait_for("summary")
    (path,) = daemon.recording.iterdir()
    with path.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        attachments = {attachment.name: attachment.data for attachment in reader.iter_attachments()}
        frames = [message for _, _, message in reader.iter_messages("frames/file")]
        (last,) = [json.loads(message.data) for _, _, message in reader.iter_messages("events/summary")]
    assert attachments["rig.toml"].decode() == rig
    assert json.loads(attachments["run.json"])["model_sha256"] == hashlib.sha256(jet_model.read_bytes()).hexdigest()
    assert b"".join(message.data[32:] for message in frames) == jet_frames.tobytes()
    assert frames[1].publish_time == 500_500_000
    assert last == summary

    with safe_open(jet_model, "numpy") as model:
        assert json.loads(model.metadata()["wakecast"])["grid"] == {"rows": 30, "columns": 57}
        assert model.get_tensor("spectral_convs.0.weights1").shape == (16, 16, 2, 6, 8, 2)


@pytest.mark.parametrize("known_half", [0, 1])
def test_a_baseline_of_one_half_passes_the_other_and_finds_a_gain_of_a_quarter(
    known_half, jet_model, jet_frames, tmp_path
):
    halves = np.split(jet_frames, 2)
    rig = tmp_path / "rig.toml"
    rig.write_text(f"model = '{jet_model}'\nbaseline = 'b.json'\n[[source]]\nkind = 'file'\npath = 'run.npy'")

    def alerts(frames):
        np.save(tmp_path / "run.npy", frames)
        lines = subprocess.run([BINARY, "run", rig, "--json"], capture_output=True, check=True).stdout.splitlines()
        return [(event["kind"], event["frame"]) for event in map(json.loads, lines) if event["event"] == "alert"]

    np.save(tmp_path / "run.npy", halves[known_half])
    assert not wakecast("calibrate", rig, tmp_path / "run.npy", "-o", tmp_path / "b.json")["vouched"]
    other = halves[1 - known_half]
    assert alerts(other) == []
    [(kind, frame)] = alerts(1.25 * other)
    assert kind == "drift" and frame < 150
    other[100, 15, 20, 0] = -77
    assert alerts(other) == []
