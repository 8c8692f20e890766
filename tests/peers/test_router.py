"""A run, a sender and workers through zenoh's router, set up as docs/network.md says."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import zenoh
from conftest import BINARY, ROOT, free_port, run_page, wakecast
from sender import encode

MODEL = ROOT / "models/cylinder.safetensors"
RIG = f"model = '{MODEL}'\nworkers = true\nzenoh.config = 'client.json5'\n[[source]]\nkind = 'zenoh'\nkey = 'rig/piv'"
ROUTER = "import zenoh; router = zenoh.open(zenoh.Config.from_file('router.json5')); print(flush=True); input()"


@pytest.fixture
def spawn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    port, processes = str(free_port()), []
    for example in (ROOT / "examples/network").iterdir():
        Path(example.name).write_text(example.read_text().replace("7446", port))
    run_page("network.md", tmp_path, slice(1))

    def spawn(*command):
        processes.append(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
        return processes[-1]

    yield spawn
    for process in processes:
        process.kill()
        process.communicate()


def start_router(spawn):
    router = spawn(sys.executable, "-c", ROUTER)
    assert router.stdout.readline()
    return router


def workers(**counts):
    return lambda status: counts.items() <= status["workers"].items()


def send(frames, first):
    with zenoh.open(zenoh.Config.from_file("client.json5")) as session:
        publisher = session.declare_publisher("rig/piv", congestion_control=zenoh.CongestionControl.BLOCK)
        deadline = time.monotonic() + 30
        while not publisher.matching_status.matching and time.monotonic() < deadline:
            time.sleep(0.01)
        for number, field in enumerate(frames, first):
            publisher.put(encode(field, number))
            time.sleep(0.005)


def test_scores_equal_the_local_ones_and_a_killed_worker_and_a_restarted_router_are_survived(spawn, start):
    frames = np.random.default_rng(0).normal(0.2, 0.05, (300, 64, 128, 2)).astype("f4")
    np.save("frames.npy", frames[:200])
    router, daemon = start_router(spawn), start(RIG)
    first, _ = (spawn(BINARY, "worker", MODEL, "--config=client.json5") for _ in range(2))
    daemon.wait_for("status", workers(connected=2))
    playing = spawn(BINARY, "play", "frames.npy", "--config=client.json5", "--rate=100")
    daemon.wait_for("score")
    first.kill()
    assert playing.wait(60) == 0
    expected = wakecast("eval", MODEL, "frames.npy")
    status = daemon.wait_for("status", workers(connected=1, lost=1), windows=expected["windows"])
    assert status["rmse"] == expected["rmse"] and status["workers"]["windows"] > 5

    router.kill()
    daemon.wait_for("status", lambda status: status["sources"][0]["state"] == "no_peer")
    start_router(spawn)
    served = daemon.wait_for("status", workers(connected=1, lost=2))["workers"]["windows"]
    send(frames[240:], 240)
    daemon.wait_for("status", frames_recorded=260)
    summary = daemon.stop()
    assert summary["frames_lost"] == 40 and summary["windows"] > expected["windows"]
    assert summary["workers"]["windows"] > served


def test_a_client_without_the_password_gets_nothing_in_or_out(spawn, start):
    start_router(spawn)
    daemon = start(RIG)
    np.save("frames.npy", np.ones((9, 64, 128, 2), "f4"))
    for fault in (None, {"user": "lab", "password": "wrong"}):
        config = zenoh.Config.from_file("client.json5")
        config.insert_json5("transport/auth/usrpwd", json.dumps(fault or {}))
        with pytest.raises(zenoh.ZError):
            zenoh.open(config)
    Path("bad.json5").write_text(
        "".join(line for line in Path("client.json5").read_text().splitlines(True) if "usrpwd" not in line)
    )
    refused = subprocess.run(
        [BINARY, "play", "frames.npy", "--rate=100", "--config=bad.json5"], capture_output=True, text=True
    )
    assert refused.returncode == 1 and "password" in refused.stderr
    assert daemon.stop()["frames_received"] == 0
