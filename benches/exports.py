"""Reading text exports beside numpy.loadtxt, and following a folder of them."""

import argparse
import json
import os
import shutil
import signal
import subprocess
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from harness import BINARY, import_jet, print_row, wakecast

FILES = 2000


def repeated(samples: list[Path], folder: Path, count: int) -> list[Path]:
    folder.mkdir()
    return [Path(shutil.copy(samples[n % len(samples)], folder / f"f{n:05}{samples[0].suffix}")) for n in range(count)]


def reading(name: str, files: list[Path], header_lines: int, delimiter: str | None) -> None:
    start = time.perf_counter()
    for file in files:
        np.loadtxt(file, skiprows=header_lines, delimiter=delimiter)
    times = [time.perf_counter() - start]
    for threads in ("1", "0"):
        start = time.perf_counter()
        environment = os.environ | {"RAYON_NUM_THREADS": threads}
        subprocess.run([BINARY, "inspect", files[0].parent], check=True, capture_output=True, env=environment)
        times.append(time.perf_counter() - start)
    print_row(name, len(files), *(f"{1e3 * each / len(files):.2f}" for each in times), f"{times[0] / times[2]:.1f}x")


def following(model: Path, files: list[Path], folder: Path) -> None:
    wakecast("init", files[0], "--model", model, "-o", folder / "rig.toml", "--rate=2000", "--folder", folder / "new")
    rig = folder / "rig.toml"
    rig.write_text("zenoh.listen = ['tcp/127.0.0.1:0']\n" + rig.read_text())
    with subprocess.Popen([BINARY, "run", rig, "--json"], stdout=subprocess.PIPE, text=True) as daemon:
        assert daemon.stdout
        daemon.stdout.readline()
        start = time.perf_counter()
        for file in files:
            file.rename(folder / "new" / file.name)
        next(line for line in daemon.stdout if json.loads(line).get("frame") == len(files) - 10)
        seconds = time.perf_counter() - start
        daemon.send_signal(signal.SIGINT)
        summary = json.loads(daemon.stdout.readlines()[-1])
    counts = f"{summary['frames_recorded']} recorded, {summary['windows']} windows scored"
    print(f"\nA burst of {len(files)} files was followed at {len(files) / seconds:.0f} a second: {counts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "jet", type=Path, help="the folder with the jet's exports.tar.xz, checkpoint.pth and mean_std.pt"
    )
    jet = parser.parse_args().jet
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with tarfile.open(jet / "exports.tar.xz") as archive:
            archive.extractall(folder, filter="data")
        print_row("Files", "Count", "numpy.loadtxt", "wakecast, 1 thread", "wakecast", "Ratio")
        print_row(*["---"] * 6)
        files = repeated(sorted((folder / "exports").iterdir()), folder / "jet", FILES)
        reading("jet, 60 x 114", files, 1, None)
        for label, (rows, columns), count, style, delimiter in [
            ("OpenPIV, 63 x 79", (63, 79), 1000, "%.4e", "\t"),
            ("ten digits, 400 x 600", (400, 600), 40, "%.10g", ","),
        ]:
            y, x = np.mgrid[:rows, :columns].reshape(2, -1) * 0.9412
            table = np.column_stack([x, y, *np.random.default_rng(0).normal(size=(2, x.size)), 0 * x, 0 * x])
            header = delimiter.join(["x", "y", "u", "v", "flags", "mask"])
            np.savetxt(folder / "sample.txt", table, style, delimiter, header=header)
            reading(label, repeated([folder / "sample.txt"], folder / str(rows), count), 1, delimiter)
        following(import_jet(jet, folder), files, folder)


if __name__ == "__main__":
    main()
