"""Runs the release binary for the benchmarks."""

import json
import signal
import socket
import statistics
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
BINARY = ROOT / "target/release/wakecast"


def measured(*arguments: object) -> dict[str, Any]:
    """A command's JSON result, with its `wall_s`, and its `peak_mb` as GNU time measures it."""
    with tempfile.NamedTemporaryFile("r") as usage:
        command = ["time", "-o", usage.name, "-f", "%M", *map(str, arguments)]
        start = time.perf_counter()
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(done.stderr)
        seconds, kibibytes = time.perf_counter() - start, float(usage.read())
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return result | {"wall_s": seconds, "peak_mb": kibibytes * 1024 / 1e6}


def wakecast(*arguments: object) -> dict[str, Any]:
    return measured(BINARY, *arguments, "--json")


def import_jet(data: Path, folder: Path) -> Path:
    task = ["--window=10", "--horizon=10", "--grid=30x57", "--inputs=u,v", "--outputs=u,v", "--dt=0.0005"]
    wakecast(
        "import", data / "checkpoint.pth", "-o", folder / "jet.safetensors", "--stats", data / "mean_std.pt", *task
    )
    return folder / "jet.safetensors"


@dataclass
class LiveRun:
    sent: dict[str, Any]
    summary: dict[str, Any]
    recording: str
    forecast_ms: float
    peak_mb: float


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def live_events(
    folder: Path, top: str, source: str, sender: list[object], endpoint: str = ""
) -> tuple[list[Any], dict[str, Any], float]:
    """Runs a rig file with these keys at its top and in its source, for as long as the command `sender` sends.

    Returns the events, the sender's result, and the daemon's peak memory in MB.
    """
    endpoint = endpoint or f"tcp/127.0.0.1:{free_port()}"
    rig = f"{top}\nzenoh.listen = ['{endpoint}']\n[[source]]\nkind = 'zenoh'\nkey = 'rig/piv'\n{source}"
    (folder / "rig.toml").write_text(rig)
    command = [str(BINARY), "run", str(folder / "rig.toml"), "--json"]
    with open(folder / "events.jsonl", "w") as events, subprocess.Popen(command, stdout=events) as daemon:
        try:
            sent = wakecast(*sender, f"--connect={endpoint}")
            memory = Path(f"/proc/{daemon.pid}/status").read_text()
        finally:
            daemon.send_signal(signal.SIGINT)
    peak_mb = int(memory.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return [json.loads(line) for line in (folder / "events.jsonl").read_text().splitlines()], sent, peak_mb


def live_run(folder: Path, top: str, source: str, sender: list[object]) -> LiveRun:
    (ready, *others, summary), sent, peak_mb = live_events(folder, top, source, sender)
    forecast_ms = statistics.median(event["forecast_ms"] for event in others if event["event"] == "status")
    return LiveRun(sent, summary, ready["recording"], forecast_ms, peak_mb)


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
