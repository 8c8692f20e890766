"""A cylinder's wake by the lattice Boltzmann method in Numba, with the virtual rig's cells and steps."""

import numba
import numpy as np
from numpy.typing import NDArray

ROWS, COLUMNS, DIAMETER = 128, 256, 16
SPEED, VISCOSITY = 0.0625, 0.00625
SPIN_UP, STEPS_PER_FRAME = 21_760, 24
ACROSS = (0, 0, 1, 0, -1, 1, 1, -1, -1)
ALONG = (0, 1, 0, -1, 0, 1, -1, -1, 1)
WEIGHTS = (4 / 9, *[1 / 9] * 4, *[1 / 36] * 4)
Floats = NDArray[np.float32]


@numba.njit(parallel=True, fastmath=True, error_model="numpy")
def step(old: Floats, new: Floats, fluid: Floats, flow: Floats) -> None:
    """Streams, and collides with a regularised stress. The outermost cells keep the inflow."""
    single = np.float32
    kept, third = single(1 - 1 / (3 * VISCOSITY + 0.5)), single(1 / 3)
    for row in numba.prange(1, ROWS - 1):
        for index in range(COLUMNS - 2):
            left, column, right = index, index + 1, index + 2
            east, west = old[1, row, left], old[3, row, right]
            north, south = old[2, row - 1, column], old[4, row + 1, column]
            a, b = old[5, row - 1, left], old[6, row - 1, right]
            c, d = old[7, row + 1, right], old[8, row + 1, left]
            corners = a + b + c + d
            density = old[0, row, column] + east + west + north + south + corners
            u, v = (
                (east - west + a - b - c + d) * fluid[row, column],
                (north - south + a + b - c - d) * fluid[row, column],
            )
            uu = u * u + kept * (east + west + corners - third * density - u * u)
            vv = v * v + kept * (north + south + corners - third * density - v * v)
            uv = u * v + kept * (a - b + c - d - u * v)
            flow[0, row, column], flow[1, row, column], flow[2, row, column] = u, v, density
            for k in range(9):
                x, y = single(ALONG[k]), single(ACROSS[k])
                stress = (x * x - third) * uu + (y * y - third) * vv + single(2) * x * y * uv
                new[k, row, column] = single(WEIGHTS[k]) * (
                    density + single(3) * (x * u + y * v) + single(4.5) * stress
                )


def cylinder_wake(frames: int) -> Floats:
    """(frame, u or v or density, row, column), at every second cell."""
    rows, columns = np.indices((ROWS, COLUMNS))
    fluid = (np.hypot(rows - ROWS / 2 + 0.2, columns - 4 * DIAMETER) > DIAMETER / 2).astype(np.float32)
    along = SPEED * np.array(ALONG)
    inflow = np.array(WEIGHTS) * (1 + 3 * along + 4.5 * along**2 - 1.5 * SPEED**2)
    old = np.tile(inflow.astype(np.float32)[:, None, None], (1, ROWS, COLUMNS))
    new, flow, taken = old.copy(), np.zeros_like(old[:3]), []
    for count in range(-SPIN_UP, frames * STEPS_PER_FRAME):
        step(old, new, fluid, flow)
        old, new = new, old
        if count >= 0 and count % STEPS_PER_FRAME == 0:
            taken.append(flow[:, ::2, ::2].copy())
    return np.stack(taken)
