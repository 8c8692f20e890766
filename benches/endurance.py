"""Kill a run at random moments, or soak it in a bad stream, and account for every frame. See docs/performance.md."""

import argparse
import json
import random
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from harness import BINARY, ROOT, free_port, wakecast
from mcap.reader import make_reader

sys.path.append(str(ROOT / "examples"))
from sender import Sender, encode

RATE = 400
GRACE = 0.1


def recorded(recording: Path) -> Iterator[bytes]:
    """By the index, which each file has to have."""
    for path in sorted(recording.glob("*.mcap")):
        with path.open("rb") as file:
            reader = make_reader(file, validate_crcs=True)
            if not reader.get_summary():
                raise SystemExit(f"{path} has no index")
            yield from (message.data for *_, message in reader.iter_messages("frames/piv", log_time_order=False))


def start(folder: Path) -> tuple[subprocess.Popen[bytes], Path]:
    events = folder / "events.jsonl"
    with events.open("w") as output:
        daemon = subprocess.Popen([BINARY, "run", folder / "rig.toml", "--json"], stdout=output)
    while "\n" not in events.read_text() and daemon.poll() is None:
        time.sleep(0.005)
    return daemon, Path(json.loads(events.read_text().split("\n")[0])["recording"])


def kills(count: int, folder: Path) -> None:
    """Frames go by TCP, and count as received once they are sent. Some kills fall on the repair of the run before."""
    port, field = free_port(), np.random.default_rng(0).normal(0.2, 0.05, (64, 128, 2)).astype("f4")
    source = f"[[source]]\nkind = 'tcp'\nname = 'piv'\nlisten = '127.0.0.1:{port}'"
    (folder / "rig.toml").write_text(f"model = '{ROOT}/models/cylinder.safetensors'\n{source}")
    runs = []
    for _ in range(count):
        daemon, recording = start(folder)
        sent: list[float] = []
        killed = time.monotonic() + random.uniform(0, 0.6)
        with socket.create_connection(("127.0.0.1", port)) as link, suppress(OSError):
            threading.Timer(killed - time.monotonic(), daemon.kill).start()
            while True:
                link.sendall(encode(field + len(sent), len(sent)))
                sent.append(time.monotonic())
                time.sleep(1 / RATE)
        daemon.wait()
        runs.append((recording, [killed - when for when in sent]))
    daemon, _ = start(folder)
    daemon.send_signal(signal.SIGINT)
    daemon.wait()

    total, corrupt, lost_ages = 0, 0, [0.0]
    for recording, ages in runs:
        frames = list(recorded(recording))
        total += len(frames)
        corrupt += sum(frame != encode(field + number, number) for number, frame in enumerate(frames))
        lost_ages += ages[len(frames) :]
    missed = sum(age > GRACE for age in lost_ages)
    print(f"{count} kills: {total} frames recovered, {corrupt} corrupt, {missed} lost that were over {GRACE} s old")
    print(f"The oldest lost frame was sent {1e3 * max(lost_ages):.0f} ms before its kill.")


def resident_mb(pid: int) -> float:
    return int(Path(f"/proc/{pid}/status").read_text().split("VmRSS:")[1].split()[0]) * 1024 / 1e6


def soak(count: int, rate: int, folder: Path) -> None:
    """A sender that drops frames, sends junk, and restarts with its counter at zero."""
    time_, _, column, _ = np.indices((400, 8, 16, 2))
    fields = (np.sin(0.3 * (column - time_)) + np.random.default_rng(0).normal(0, 0.1, column.shape)).astype("f4")
    np.save(folder / "frames.npy", fields)
    wakecast("train", folder / "frames.npy", "--window=4", "--horizon=4", "--updates=50", "-o", folder / "model")
    endpoint = f"tcp/127.0.0.1:{free_port()}"
    source = "[[source]]\nkind = 'zenoh'\nkey = 'rig/piv'"
    (folder / "rig.toml").write_text(f"model = 'model'\nstride = 20\nzenoh.listen = ['{endpoint}']\n{source}")
    (daemon, recording), memory, junk, dropped, lives = start(folder), [], 0, 0, 20
    try:
        for _ in range(lives):
            with Sender(endpoint, "rig/piv") as sender:
                begun = time.monotonic()
                for number in range(count // lives):
                    # Not at the ends of a life, where no counter could tell.
                    if 100 < number < count // lives - 100 and random.random() < 1e-3:
                        dropped += 1
                        if random.random() < 0.3:
                            junk += 1
                            sender.publisher.put(encode(fields[0], number)[: random.randrange(1000)])
                        continue
                    sender.send(fields[number % len(fields)], number)
                    if number % 100 == 0:
                        time.sleep(max(0, begun + number / rate - time.monotonic()))
                    if number % 10_000 == 0:
                        memory.append(resident_mb(daemon.pid))
    finally:
        daemon.send_signal(signal.SIGINT)
        daemon.wait()
    summary = json.loads((folder / "events.jsonl").read_text().splitlines()[-1])
    print(f"Sent {count}: {dropped} left out, {junk} of them as junk, with {lives - 1} restarts")
    keys = "frames_recorded", "frames_lost", "bad_messages", "restarts", "windows", "windows_skipped", "dropped"
    print({key: summary[key] for key in keys}, "and read back:", wakecast("inspect", recording)["frames"])
    print("The most memory in each fifth, MB:", *(f"{max(part):.1f}" for part in np.array_split(memory, 5)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trial", choices=["kills", "soak"])
    parser.add_argument("--count", type=int, help="200 kills, or 5 million frames")
    parser.add_argument("--rate", type=int, default=20_000, help="frames a second in the soak")
    options = parser.parse_args()
    random.seed(0)
    with tempfile.TemporaryDirectory() as folder:
        if options.trial == "kills":
            kills(options.count or 200, Path(folder))
        else:
            soak(options.count or 5_000_000, options.rate, Path(folder))


if __name__ == "__main__":
    main()
