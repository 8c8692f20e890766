"""Time what a user would run in place of wakecast, on one of RealPDEBench's FNO shapes.

    python benches/peers.py cylinder FOLDER

Writes a random checkpoint, an input and PyTorch's output to FOLDER, and prints each peer's median
time as JSON. PyTorch runs the network as published. ONNX Runtime and OpenVINO, which have no
complex FFT, run the rewrite that an expert would give them.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_fno import PADDING, Fno, Size

THREADS = len(os.sched_getaffinity(0))
SIZES = {
    "cylinder": Size(20, 64, 128, 3, 3, (4, 12, 16), 64),
    "controlled": Size(10, 64, 128, 5, 3, (4, 12, 16), 64),
    "fsi": Size(20, 64, 64, 3, 3, (4, 16, 16), 128),
    "combustion": Size(20, 64, 64, 16, 16, (4, 16, 16), 64),
    "small": Size(10, 30, 57, 2, 2, (2, 6, 8), 16),
}


def dft(period: int, frequencies: list[int]) -> Tensor:
    """The complex (frequency, point) table."""
    return torch.fft.fft(torch.eye(period, dtype=torch.cdouble))[frequencies].to(torch.cfloat)


def as_real(table: Tensor) -> Tensor:
    """A complex table as a real one, with (real, imaginary) next to each other on both axes."""
    rotation = torch.tensor([[0.0, -1.0], [1.0, 0.0]])
    return torch.kron(table.real.contiguous(), torch.eye(2)) + torch.kron(table.imag.contiguous(), rotation)


class Rewrite(nn.Module):
    """The same function with truncated transforms as matrix products, channels last and batch norm folded."""

    def __init__(self, fno: Fno) -> None:
        super().__init__()
        self.fno, size, state = fno, fno.size, fno.state_dict()
        self.padded = [points + PADDING for points in size[:3]]
        (t, h, w), (mt, mh, mw) = self.padded, size.modes
        self.time = as_real(dft(t, [*range(mt), *range(-mt, 0)]))
        self.rows = as_real(dft(h, [*range(mh), *range(-mh, 0)]))
        columns = dft(w, list(range(mw)))
        self.columns = torch.cat([columns.real, columns.imag])
        copies = torch.where(torch.arange(2 * mw) % mw == 0, 1.0, 2.0)
        self.inverse_columns = (self.columns * copies[:, None]).T.contiguous() / (t * h * w)
        self.layers = []
        for index in range(size.layers):
            norm = {name: state[f"bns.{index}.{name}"] for name in ("weight", "bias", "running_mean", "running_var")}
            gain = norm["weight"] * torch.rsqrt(norm["running_var"] + 1e-5)
            corners = [state[f"spectral_convs.{index}.weights{corner}"] for corner in range(1, 5)]
            modes = torch.cat([torch.cat(corners[:2], 2), torch.cat(corners[2:], 2)], 3).flatten(2).movedim(2, 0) * gain
            pointwise = state[f"convs.{index}.weight"].flatten(1).T * gain
            bias = norm["bias"] + gain * (state[f"convs.{index}.bias"] - norm["running_mean"])
            self.layers.append((torch.cat([modes.real, modes.imag], -1).contiguous(), pointwise.contiguous(), bias))

    def convolve(self, x: Tensor, modes: Tensor) -> Tensor:
        (t, h, w), (mt, mh, mw), width = self.padded, self.fno.size.modes, self.fno.size.width

        def swap(z: Tensor, *shape: int) -> Tensor:
            return z.reshape(shape).transpose(1, 2)

        z = (self.columns @ x.reshape(-1, w, width)).reshape(t, 2 * h, -1)
        z = self.time @ swap(self.rows @ z, t, 2 * mh, 2, -1).reshape(2 * t, -1)
        z = swap(z, 2 * mt, 2, -1, width).reshape(-1, 2, width) @ modes
        by_real, by_imaginary = z.split(width, -1)
        z = torch.stack([by_real[:, 0] - by_imaginary[:, 1], by_real[:, 1] + by_imaginary[:, 0]], 1)
        z = self.time.T @ swap(z, 2 * mt, -1, 2, width).reshape(4 * mt, -1)
        z = self.rows.T @ swap(z, t, 2, 2 * mh, -1).reshape(t, 4 * mh, -1)
        return (self.inverse_columns @ z.reshape(-1, 2 * mw, width)).reshape(x.shape)

    def forward(self, window: Tensor) -> Tensor:
        x = self.fno.lift(window)[0]
        for index, (modes, pointwise, bias) in enumerate(self.layers):
            x = self.convolve(x, modes) + (x @ pointwise + bias)
            if index + 1 < len(self.layers):
                x = functional.gelu(x)
        return self.fno.project(x[None])


def median_ms(run: Callable[[], Any], seconds: float = 3.0) -> float:
    """After one run to warm up, runs at least three times."""
    run()
    times: list[float] = []
    while len(times) < 3 or sum(times) < seconds:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)


def main(size: Size, folder: Path) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime
    import openvino

    torch.manual_seed(0)
    torch.set_num_threads(THREADS)
    torch.set_grad_enabled(False)
    fno, window = Fno(size).eval(), torch.randn(1, *size[:4])
    expected = fno(window).numpy()
    torch.save({"model_state_dict": fno.state_dict()}, folder / "checkpoint.pth")
    np.save(folder / "input.npy", window.numpy())
    np.save(folder / "output.npy", expected)
    graph = str(folder / "rewrite.onnx")
    torch.onnx.export(Rewrite(fno).eval(), (window,), graph, input_names=["window"], verbose=False)

    def measure(run: Callable[[], Any]) -> dict[str, float]:
        error = np.linalg.norm(np.asarray(run()[0]).ravel() - expected.ravel()) / np.linalg.norm(expected)
        return {"ms": median_ms(run), "relative_error": float(error)}

    results = {"pytorch": measure(partial(fno, window))}
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    results["onnxruntime"] = measure(
        partial(onnxruntime.InferenceSession(graph, options).run, None, {"window": window.numpy()})
    )
    for precision in ("f32", "bf16"):
        settings = {"INFERENCE_PRECISION_HINT": precision, "INFERENCE_NUM_THREADS": THREADS}
        results[f"openvino_{precision}"] = measure(
            partial(openvino.Core().compile_model(graph, "CPU", settings), window.numpy())
        )
    print(json.dumps(results))


if __name__ == "__main__":
    Path(sys.argv[2]).mkdir(parents=True, exist_ok=True)
    main(SIZES[sys.argv[1]], Path(sys.argv[2]))
