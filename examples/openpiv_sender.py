"""Turn particle images into vectors with OpenPIV, and send each field to wakecast.

    pip install eclipse-zenoh openpiv
    python openpiv_sender.py images/*.tif --pixel-size 50e-6 --rate 400

Each image is paired with the next, as from a camera with a continuous light. Fields go out in m/s, with y upwards
and row 0 at the bottom.
"""

import argparse
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from openpiv import pyprocess, tools
from sender import Sender


def displacements(first: str, second: str, window: int) -> NDArray[np.float32]:
    """(row, column, 2) in pixels, with NaN where the correlation has no clear peak."""
    pair = [tools.imread(path).astype(np.int32) for path in (first, second)]
    right, down, peak_ratio = pyprocess.extended_search_area_piv(
        *pair, window_size=window, overlap=window // 2, sig2noise_method="peak2peak"
    )
    field = np.stack([right, -down], axis=-1).astype(np.float32)
    field[peak_ratio < 1.2] = np.nan
    return field[::-1]


def main() -> None:
    parser = argparse.ArgumentParser(description="Send OpenPIV's vectors to wakecast.")
    parser.add_argument("images", nargs="+", help="in the order of time")
    parser.add_argument("--pixel-size", type=float, required=True, help="in m")
    parser.add_argument("--rate", type=float, required=True, help="images a second")
    parser.add_argument("--window", type=int, default=32, help="pixels")
    parser.add_argument("--connect", default="tcp/127.0.0.1:7447")
    options = parser.parse_args()
    with Sender(options.connect) as sender:
        for number, (first, second) in enumerate(pairwise(options.images)):
            velocity = displacements(first, second, options.window) * options.pixel_size * options.rate
            sender.send(velocity, number, number / options.rate)


if __name__ == "__main__":
    main()
