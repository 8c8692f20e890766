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
from pathlib import Path

from harness import ROOT, free_port, live_run, print_row, wakecast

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
    time.sleep(3)
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.sendall(b"GET /api/fields?lead=1&channels=0,1 HTTP/1.1\r\nHost: localhost\r\n\r\n" * 400)
        done.wait()


def watched(folder: Path, model: str, seconds: int, viewers: int) -> list[float]:
    port, done, fields = free_port(), threading.Event(), list[int]()
    threads = [threading.Thread(target=view if n else stall, args=(port, done, fields)) for n in range(viewers)]
    for thread in threads:
        thread.start()
    with tempfile.TemporaryDirectory(dir=folder) as name:
        top = f"{model}\nstride = 1\nweb.listen = '127.0.0.1:{port}'"
        run = live_run(Path(name), top, CALIBRATION, ["play", folder / "lab", f"--frames={400 * seconds}"])
    done.set()
    for thread in threads:
        thread.join()
    unrecorded = run.sent["frames_sent"] - run.summary["frames_recorded"] + run.summary["dropped"]["monitor"]
    return [unrecorded, run.summary["windows"] / seconds, len(fields) / seconds]


def reporting(folder: Path, gigabytes: float) -> None:
    frames = int(gigabytes * 1e9 / (64 * 128 * 2 * 4))
    sender = ["play", folder / "lab", f"--frames={frames}", "--rate=2500"]
    run = live_run(folder, f"model = '{ROOT / 'models/cylinder.safetensors'}'", CALIBRATION, sender)
    size = sum(file.stat().st_size for file in Path(run.recording).iterdir())
    report = wakecast("report", run.recording, "-o", folder / "report.html")
    print(f"\nA report over {size / 1e9:.1f} GB took {report['wall_s']:.0f} s and {report['peak_mb']:.0f} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=15)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--gigabytes", type=float, default=10)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        wakecast("simulate", "cylinder", "--view=lab", "--at=re=168", "--frames=2000", "-o", folder)
        large = ["--window=10", "--width=32", "--layers=4", "--modes=16,32", "--updates=1"]
        wakecast("train", folder / "lab", "-o", folder / "large.safetensors", *large)
        models = {"shipped": ROOT / "models/cylinder.safetensors", "too slow to keep up": folder / "large.safetensors"}
        print_row("Model", "Viewers", "Frames dropped", "Windows a second", "Pictures a second")
        print_row(*["---"] * 5)
        for label, model in models.items():
            turns = [0, 10] * arguments.repeats
            rows = [watched(folder, f"model = '{model}'", arguments.seconds, viewers) for viewers in turns]
            for viewers, own in [(0, rows[::2]), (10, rows[1::2])]:
                dropped, windows, pictures = zip(*own, strict=True)
                rates = (f"{statistics.median(rate):.0f}" for rate in (windows, pictures))
                print_row(label, viewers, sum(dropped), *rates)
        if arguments.gigabytes:
            reporting(folder, arguments.gigabytes)


if __name__ == "__main__":
    main()
