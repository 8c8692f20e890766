"""What a Python user would write in place of each command. Prints the seconds that it takes, without the imports.

    python benches/by_hand.py COMMAND FOLDER

FOLDER is one that `commands.py` has prepared. Each script does the core of its command and leaves out the checks.
"""

import io
import json
import struct
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import torch
from lattice import cylinder_wake
from matplotlib.figure import Figure
from mcap.reader import make_reader
from numpy.typing import NDArray
from safetensors.torch import save_file
from torch import Tensor
from torch_fno import Fno, Size
from torch_training import FRAMES, Stacked, read

HEADER = struct.Struct("<4sBxHHH4xqd")
BATCH = 4


def convert(folder: Path) -> None:
    state = torch.load(folder / "3d.pth")
    flat = {name: torch.view_as_real(tensor) if tensor.is_complex() else tensor for name, tensor in state.items()}
    save_file(flat, folder / "theirs.safetensors")


def predict(folder: Path, windows: str = "windows.npy") -> None:
    with torch.device("meta"):
        network = Fno(Size(*json.loads((folder / "size.json").read_text())))
    network.load_state_dict(torch.load(folder / "3d.pth", mmap=True), assign=True)
    samples = torch.from_numpy(np.load(folder / windows)).split(1)
    np.save(folder / "theirs.npy", torch.cat([network.eval()(sample) for sample in samples]).numpy())


def metrics(error: Tensor) -> Tensor:
    """Each (window, time, row, column, channel) window's mean squared error, in all and in three bands."""
    rows, columns = error.shape[2:4]
    radius = torch.hypot(torch.fft.fftfreq(rows, 1 / rows)[:, None], torch.fft.fftfreq(columns, 1 / columns)).floor()
    power = torch.fft.fft2(error, dim=(2, 3), norm="forward").abs().square().mean((1, 4))
    bands = [radius >= 0, radius < 5, (radius >= 5) & (radius < 13), radius >= 13]
    return torch.stack([power[:, band].sum(1) for band in bands], 1)


def window_errors(folder: Path, stride: int) -> Tensor:
    network = Stacked(2).eval()
    network.fno.load_state_dict(torch.load(folder / "2d.pth", weights_only=False))
    windows = read(folder / "frames.h5").unfold(0, 2 * FRAMES, stride).movedim(-1, 1)
    return torch.cat([metrics(network(batch[:, :FRAMES]) - batch[:, FRAMES:]) for batch in windows.split(BATCH)])


def evaluate(folder: Path) -> None:
    print(window_errors(folder, FRAMES).mean(0).sqrt())


def score(folder: Path) -> None:
    forecast, truth = (torch.from_numpy(np.load(folder / name)) for name in ("windows.npy", "truth.npy"))
    print(torch.cat([metrics(error) for error in (forecast - truth).split(BATCH)]).mean(0).sqrt())


def calibrate(folder: Path) -> None:
    """A threshold for a CUSUM of each log error, from a block bootstrap. Like wakecast, at stride 1."""
    signals = window_errors(folder, 1).log().numpy()
    signals = (signals - signals.mean(0)) / signals.std(0)
    starts = np.random.default_rng(0).integers(len(signals) - 20, size=(200, 50, 1))
    walks = (signals[(starts + np.arange(20)).reshape(200, -1)] - 0.5).cumsum(1)
    print(np.quantile((walks - np.minimum.accumulate(walks, 1)).max(1), 0.99, axis=0))


def recorded(folder: Path) -> Iterator[NDArray[np.float32] | dict[str, Any]]:
    for path in sorted(folder.glob("runs/*/*.mcap")):
        with path.open("rb") as file:
            for _, channel, message in make_reader(file).iter_messages(log_time_order=False):
                if channel.topic.startswith("frames/"):
                    _, _, channels, rows, columns, *_ = HEADER.unpack_from(message.data)
                    yield np.frombuffer(message.data, "<f4", offset=HEADER.size).reshape(rows, columns, channels)
                elif channel.topic == "events/score":
                    yield json.loads(message.data)


def export(folder: Path) -> None:
    frames = np.stack([item for item in recorded(folder) if isinstance(item, np.ndarray)])
    with h5py.File(folder / "theirs.h5", "w") as file:
        for index, name in enumerate("uv"):
            file[f"measured_data/{name}"] = frames[..., index]


def report(folder: Path) -> None:
    total, probe, scores = np.zeros(1), [], []
    for item in recorded(folder):
        if isinstance(item, dict):
            scores.append([item[key] for key in ("rmse", "frmse_low", "frmse_mid", "frmse_high")])
        else:
            total = total + item
            probe.append(item[len(item) // 2, -1, 1])
    figure, page = Figure(), io.StringIO()
    errors, mean, profiles, spectrum = figure.subplots(2, 2).flat
    errors.plot(scores)
    mean.imshow(total[..., 0] / len(probe))
    profiles.plot(total[:, ::8, 0] / len(probe))
    spectrum.semilogy(np.abs(np.fft.rfft(probe)) ** 2)
    figure.savefig(page, format="svg")
    (folder / "theirs.html").write_text(page.getvalue())


def simulate(folder: Path) -> None:
    with h5py.File(folder / "frames.h5") as file:
        frames = len(file["measured_data/u"])
    with h5py.File(folder / "theirs.h5", "w") as file:
        file["measured_data/uvp"] = cylinder_wake(frames)


COMMANDS: dict[str, Callable[[Path], None]] = {
    "import": convert,
    "start-up": lambda folder: predict(folder, "window.npy"),
    "predict": predict,
    "eval": evaluate,
    "score": score,
    "calibrate": calibrate,
    "export": export,
    "report": report,
    "simulate": simulate,
}

if __name__ == "__main__":
    torch.set_grad_enabled(False)
    start = time.perf_counter()
    COMMANDS[sys.argv[1]](Path(sys.argv[2]))
    print(json.dumps({"seconds": time.perf_counter() - start}))
