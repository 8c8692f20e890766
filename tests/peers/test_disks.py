"""Full and stalled disks and kills, with Python's mcap as the judge of what is left."""

import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import BINARY, ROOT, wakecast
from mcap.reader import make_reader
from sender import Sender, encode

FIELD = np.random.default_rng(0).normal(0.2, 0.05, (64, 128, 2)).astype("f4")


@pytest.fixture
def rig(endpoint):
    top = f"model = '{ROOT}/models/cylinder.safetensors'\nzenoh.listen = ['{endpoint}']"
    return f"{top}\n[[source]]\nkind = 'zenoh'\nkey = 'rig/piv'\nsilence_seconds = 600"


@pytest.fixture
def fault(tmp_path, monkeypatch):
    library = tmp_path / "faulty_disk.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("faulty_disk.c")], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))
    monkeypatch.setenv("DISK_FAULT", str(tmp_path / "fault"))
    return tmp_path / "fault"


def send(endpoint, numbers):
    with Sender(endpoint, "rig/piv") as sender:
        for number in numbers:
            sender.send(FIELD, number)


def assert_holds(recording, numbers):
    found = []
    for path in sorted(recording.glob("*.mcap")):
        with path.open("rb") as file:
            reader = make_reader(file, validate_crcs=True)
            assert reader.get_summary().chunk_indexes
            found += [
                message.data for _, channel, message in reader.iter_messages() if channel.topic.startswith("frames/")
            ]
    assert found == [encode(FIELD, number) for number in numbers]


def test_a_full_disk_is_loud_and_costs_only_its_own_frames(fault, start, rig, endpoint):
    daemon = start(rig)
    send(endpoint, range(40))
    daemon.wait_for("status", frames_recorded=40)
    fault.touch()
    assert "No space left" in daemon.wait_for("alert", kind="disk", state="raised")["message"]
    send(endpoint, range(40, 80))
    daemon.wait_for("status", lambda status: status["windows"] >= 5, frames_received=80, frames_recorded=40)
    fault.unlink()
    while len(list(daemon.recording.glob("*.mcap"))) < 2:
        daemon.wait_for("status")
    send(endpoint, range(80, 120))
    daemon.wait_for("alert", kind="disk", state="cleared")
    assert daemon.stop(status=1)["frames_recorded"] == 80
    start(rig).stop()
    assert_holds(daemon.recording, [*range(40), *range(80, 120)])


def test_a_stalled_disk_is_reported_and_holds_up_nothing(fault, start, rig, endpoint):
    daemon = start(rig)
    fault.write_text("stalled")
    assert "does not answer" in daemon.wait_for("alert", kind="disk", state="raised")["message"]
    send(endpoint, range(80))
    daemon.wait_for("status", lambda status: status["windows"] >= 5, frames_received=80, frames_recorded=0)
    fault.unlink()
    daemon.wait_for("alert", kind="disk", state="cleared")
    assert daemon.stop()["frames_recorded"] == 80
    assert_holds(daemon.recording, range(80))


def test_a_killed_run_is_repaired_and_a_killed_export_leaves_no_file_under_its_name(start, rig, endpoint, tmp_path):
    daemon = start(rig)
    send(endpoint, range(2000))
    daemon.wait_for("status", frames_recorded=2000)
    daemon.process.kill()
    daemon.process.wait()
    start(rig).stop()
    assert_holds(daemon.recording, range(2000))

    with subprocess.Popen([BINARY, "export", daemon.recording, "-o", tmp_path / "out"]) as export:
        while export.poll() is None and not any((tmp_path / "out").glob(".*")):
            time.sleep(0.001)
        export.send_signal(signal.SIGKILL)
    for path in (tmp_path / "out").glob("*.h5"):
        assert wakecast("inspect", path)["frames"] == 2000
    assert any((tmp_path / "out").iterdir())
