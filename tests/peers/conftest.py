"""Checks against other people's software, on real PIV. They need the release binary and `../shared`."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
SHARED = ROOT.parent / "shared"
BINARY = ROOT / "target/release/wakecast"
sys.path.insert(0, str(ROOT / "examples"))


def wakecast(*arguments):
    done = subprocess.run([BINARY, *map(str, arguments), "--json"], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def run_page(name, folder, blocks=slice(None)):
    """Runs the shell blocks of a page of the manual, and returns what they print."""
    script = "".join(re.findall(r"```sh\n(.*?)```", (ROOT / "docs" / name).read_text(), re.DOTALL)[blocks])
    path = f"{BINARY.parent}:{os.environ['PATH']}"
    command = ["bash", "-ec", f"trap 'jobs -p | xargs -r kill' EXIT\n{script}"]
    done = subprocess.run(
        command, cwd=folder, env=os.environ | {"PATH": path}, capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


class Daemon:
    def __init__(self, *arguments):
        self.process = subprocess.Popen([BINARY, *arguments, "--json"], stdout=subprocess.PIPE, text=True)
        ready = self.wait_for("ready")
        self.recording, self.web = Path(ready["recording"]), ready["web"]

    def wait_for(self, kind, wanted=lambda _: True, /, **values):
        for line in self.process.stdout:
            event = json.loads(line)
            if event["event"] == kind and values.items() <= event.items() and wanted(event):
                return event
            assert event.get("seconds", 0) < 60, f"no {kind} with {values}"
        raise AssertionError(f"the run ended without a {kind}")

    def stop(self, status=0):
        self.process.send_signal(signal.SIGINT)
        summary = self.wait_for("summary")
        assert self.process.wait(60) == status
        return summary


@pytest.fixture
def start(tmp_path):
    daemons = []

    def start(rig):
        (tmp_path / "rig.toml").write_text(rig)
        daemons.append(Daemon("run", tmp_path / "rig.toml"))
        return daemons[-1]

    yield start
    for daemon in daemons:
        daemon.process.kill()
        daemon.process.communicate()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def endpoint():
    return f"tcp/127.0.0.1:{free_port()}"


@pytest.fixture
def another_port():
    return free_port()


@pytest.fixture(scope="session")
def jet():
    if not (SHARED / "jet").exists():
        pytest.skip("the jet data is not here")
    return SHARED / "jet"


@pytest.fixture
def jet_frames(jet):
    with h5py.File(jet / "test.h5") as file:
        return np.stack([file["measured_data/u"], file["measured_data/v"]], -1)


@pytest.fixture
def jet_model(jet, tmp_path):
    model = tmp_path / "model.safetensors"
    task = ["--window=10", "--horizon=10", "--grid=30x57", "--inputs=u,v", "--outputs=u,v", "--dt=0.0005"]
    wakecast("import", jet / "checkpoint.pth", "-o", model, "--stats", jet / "mean_std.pt", *task)
    return model
