"""What ten viewers of the live page cost a run, and what a report over a long recording takes."""

import argparse
import http.client
import json
import socket
import statistics
import struct
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import ROOT, free_port, live_run, print_row, wakecast

TURN_SECONDS = 2
CALIBRATION = f"calibration = '{ROOT / 'calibration/cylinder.toml'}'"


def view(port: int, done: threading.Event, fields: list[int]) -> None:
    """Asks as the page does when it shows vorticity, which takes two channels."""
    connection, serials, turn = http.client.HTTPConnection("127.0.0.1", port), [0, 0], 0
    while not done.wait(0.1):
        try:
            if (turn := turn + 1) % 5 == 0:
                connection.request("GET", f"/api/view?after={serials[0]}")
                serials[0] = json.load(connection.getresponse())["serial"]
            connection.request("GET", f"/api/fields?lead=1&channels=0,1&after={serials[1]}")
            if message := connection.getresponse().read():
                serials[1] = int(struct.unpack_from("<d", message, 24)[0])
                fields.append(len(message))
        except (OSError, http.client.HTTPException):
            connection.close()


def stall(port: int, done: threading.Event, _: list[int]) -> None:
    """Asks for more than its socket holds, and never reads."""
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"GET /api/fields?lead=1&channels=0,1 HTTP/1.1\r\nHost: localhost\r\n\r\n" * 400)
        done.wait()


def turn(port: int, viewers: int) -> tuple[float, float]:
    """Windows and pictures a second, while so many watch."""

    def status() -> tuple[int, float]:
        with urllib.request.urlopen(f"http://127.0.0.1:{port}/api/status") as answer:
            status = json.load(answer)
        return status["windows"], status["seconds"]

    done, fields = threading.Event(), list[int]()
    with ThreadPoolExecutor(viewers + 1) as pool:
        for index in range(viewers):
            pool.submit(view if index else stall, port, done, fields)
        # A status may be half a second old.
        time.sleep(0.5)
        before = status()
        time.sleep(TURN_SECONDS - 0.5)
        after = status()
        done.set()
    return (after[0] - before[0]) / (after[1] - before[1]), len(fields) / TURN_SECONDS


def watched(folder: Path, label: str, top: str, turns: int) -> None:
    """The viewers come and go within one run, since the machine's speed wanders by more than they cost."""
    port, frames = free_port(), 400 * (2 * turns * TURN_SECONDS + 8)
    with tempfile.TemporaryDirectory(dir=folder) as name, ThreadPoolExecutor() as pool:
        top = f"{top}\nstride = 1\nweb.listen = '127.0.0.1:{port}'"
        running = pool.submit(live_run, Path(name), top, CALIBRATION, ["play", folder / "lab", f"--frames={frames}"])
        time.sleep(3)
        rates = [turn(port, viewers) for viewers in [0, 10] * turns]
        summary = running.result().summary
    alone, with_viewers = (statistics.fmean(windows for windows, _ in rates[first::2]) for first in (0, 1))
    dropped = frames - summary["frames_recorded"] + summary["dropped"]["monitor"]
    pictures = statistics.fmean(pictures for _, pictures in rates[1::2])
    print_row(label, dropped, f"{alone:.1f}", f"{with_viewers:.1f}", f"{pictures:.0f}")


def reporting(folder: Path, gigabytes: float) -> None:
    frames = int(gigabytes * 1e9 / (64 * 128 * 2 * 4))
    sender = ["play", folder / "lab", f"--frames={frames}", "--rate=2500"]
    run = live_run(folder, f"model = '{ROOT / 'models/cylinder.safetensors'}'", CALIBRATION, sender)
    size = sum(file.stat().st_size for file in Path(run.recording).iterdir())
    report = wakecast("report", run.recording, "-o", folder / "report.html")
    print(f"\nA report over {size / 1e9:.1f} GB took {report['wall_s']:.0f} s and {report['peak_mb']:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=20)
    parser.add_argument("--gigabytes", type=float, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wakecast("simulate", "cylinder", "--view=lab", "--at=re=168", "--frames=2000", "-o", folder)
        large = ["--window=10", "--width=48", "--layers=4", "--modes=16,32", "--updates=1"]
        wakecast("train", folder / "lab", "-o", folder / "large.safetensors", *large)
        print_row("Model", "Frames dropped", "Windows a second, alone", "With ten viewers", "Pictures a second")
        print_row(*["---"] * 5)
        watched(folder, "shipped", f"model = '{ROOT / 'models/cylinder.safetensors'}'", arguments.turns // 4)
        watched(folder, "too slow to keep up", f"model = '{folder / 'large.safetensors'}'", arguments.turns)
        if arguments.gigabytes:
            reporting(folder, arguments.gigabytes)


if __name__ == "__main__":
    main()
