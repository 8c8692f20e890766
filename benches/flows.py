"""Write a simulated flow to train on that is unlike the jet: forced 2-D turbulence in a periodic box.

    python benches/flows.py FOLDER

Writes `train.h5` (1000 frames) and `test.h5` (400), of a 40 x 48 part of the box, with a little noise.
"""

import sys
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

POINTS, VISCOSITY, STEP, STEPS_PER_FRAME = 64, 1 / 100, 0.01, 12


def turbulence(frames: int) -> NDArray[np.float32]:
    """Kolmogorov flow, solved for its vorticity with Fourier modes and Heun's method; (time, u or v, row, column)."""
    ky, kx = np.meshgrid(np.fft.fftfreq(POINTS, 1 / POINTS), np.arange(POINTS // 2 + 1), indexing="ij")
    square = np.maximum(kx**2 + ky**2, 1e-9)
    kept, decay = np.maximum(abs(kx), abs(ky)) < POINTS / 3, np.exp(-VISCOSITY * square * STEP)
    forcing = np.fft.rfft2(-4 * np.cos(8 * np.pi * np.arange(POINTS) / POINTS)[:, None] * np.ones(POINTS))

    def velocity(vorticity: NDArray[Any]) -> NDArray[Any]:
        return np.fft.irfft2(1j * np.stack([ky, -kx]) * vorticity / square)

    def rate(vorticity: NDArray[Any]) -> NDArray[Any]:
        gradient = np.fft.irfft2(1j * np.stack([kx, ky]) * vorticity)
        return forcing - kept * np.fft.rfft2((velocity(vorticity) * gradient).sum(0))

    random = np.random.default_rng(0)
    vorticity, fields = kept * np.fft.rfft2(random.normal(size=(POINTS, POINTS))), []
    for _ in range(200 + frames):
        for _ in range(STEPS_PER_FRAME):
            first = rate(vorticity)
            second = rate(decay * (vorticity + STEP * first))
            vorticity = decay * (vorticity + STEP / 2 * first) + STEP / 2 * second
        fields.append(velocity(vorticity)[:, :40, :48])
    return (np.array(fields[200:]) + 0.02 * random.normal(size=(frames, 2, 40, 48))).astype(np.float32)


if __name__ == "__main__":
    folder, flow = Path(sys.argv[1]), turbulence(1400)
    folder.mkdir(parents=True, exist_ok=True)
    for name, part in [("train", flow[:1000]), ("test", flow[1000:])]:
        with h5py.File(folder / f"{name}.h5", "w") as file:
            file["measured_data/u"], file["measured_data/v"] = part[:, 0], part[:, 1]
            file["t"] = STEP * STEPS_PER_FRAME * np.arange(len(part))
