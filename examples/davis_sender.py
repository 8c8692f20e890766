"""Send DaVis vector fields (.vc7) to wakecast, through LaVision's own reader.

    pip install eclipse-zenoh lvpyio
    python davis_sender.py PIV_MP/B*.vc7 --rate 400

Fields go out in the files' units, with rows in the order of rising y. The lines that it prints at the start are for
the `[measured]` section of a calibration.
"""

import argparse
from typing import Any

import lvpyio
import numpy as np
from numpy.typing import NDArray
from sender import Sender


def velocity(frame: Any) -> NDArray[np.float32]:
    vectors = frame.as_masked_array()
    field: NDArray[np.float32] = np.stack([vectors[name].filled(np.nan) for name in "uv"], axis=-1).astype(np.float32)
    return field[::-1] if frame.scales.y.slope < 0 else field


def describe(frame: Any) -> str:
    rows, columns, _ = velocity(frame).shape
    x, y = (
        [scale.offset + scale.slope * step * (index + 0.5) for index in (0, cells - 1)]
        for scale, step, cells in [(frame.scales.x, frame.grid.x, columns), (frame.scales.y, frame.grid.y, rows)]
    )
    units = f'length_unit = "{frame.scales.x.unit}"\nvelocity_unit = "{frame.scales.i.unit}"'
    return f"grid = [{rows}, {columns}]\nx = {x}\ny = {sorted(y)}\n{units}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Send DaVis vector fields to wakecast.")
    parser.add_argument("files", nargs="+", help="in the order of time")
    parser.add_argument("--rate", type=float, required=True, help="the frames a second that were measured")
    parser.add_argument("--connect", default="tcp/127.0.0.1:7447")
    options = parser.parse_args()
    print(describe(lvpyio.read_buffer(options.files[0])[0]), flush=True)
    with Sender(options.connect) as sender:
        for number, path in enumerate(options.files):
            sender.send(velocity(lvpyio.read_buffer(path)[0]), number, number / options.rate)


if __name__ == "__main__":
    main()
