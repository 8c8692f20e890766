"""Send frames to wakecast over zenoh.

    pip install eclipse-zenoh numpy h5py
    python sender.py run.h5 --rate 400

To send from your own acquisition loop, import `Sender` and call `send` with each field.
"""

import argparse
import json
import math
import struct
import time
from typing import Any, Self

import numpy as np
import zenoh
from numpy.typing import NDArray

HEADER = struct.Struct("<4sBxHHH4xqd")
SAMPLE_TYPES = {"<f4": 1, "<f8": 2, "<u2": 3, "<i2": 4, "|u1": 5}


def connect(endpoint: str) -> zenoh.Session:
    """A session that talks to `endpoint` alone. zenoh's defaults would listen and scout on every network."""
    settings = {
        "listen": {"endpoints": []},
        "connect": {"endpoints": [endpoint], "retry": {"period_init_ms": 100, "period_max_ms": 100}},
        "scouting": {"multicast": {"enabled": False}, "gossip": {"enabled": False}},
    }
    return zenoh.open(zenoh.Config.from_json5(json.dumps(settings)))


def encode(field: NDArray[Any], number: int, seconds: float = math.nan) -> bytes:
    """One frame's message. `field` is (row, column, channel), or (row, column); NaN means missing."""
    field = np.atleast_3d(field)
    if field.dtype.str not in SAMPLE_TYPES:
        field = field.astype("<f4")
    rows, columns, channels = field.shape
    return (
        HEADER.pack(b"WKC1", SAMPLE_TYPES[field.dtype.str], channels, rows, columns, number, seconds) + field.tobytes()
    )


class Sender:
    """Use it in a `with` block: the last frames are lost unless the session is closed."""

    def __init__(self, endpoint: str = "tcp/127.0.0.1:7447", key: str = "rig/piv", timeout: float = 10.0) -> None:
        self.session = connect(endpoint)
        self.publisher = self.session.declare_publisher(key, congestion_control=zenoh.CongestionControl.BLOCK)
        # zenoh discards frames, without a word, until it knows of a subscriber.
        deadline = time.monotonic() + timeout
        while not self.publisher.matching_status.matching:
            if time.monotonic() > deadline:
                self.session.close()
                raise TimeoutError(f"nothing at {endpoint} subscribes to {key!r}; is `wakecast run` running?")
            time.sleep(0.01)

    def send(self, field: NDArray[Any], number: int, seconds: float = math.nan) -> None:
        self.publisher.put(encode(field, number, seconds))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.session.close()


def main() -> None:
    import h5py

    parser = argparse.ArgumentParser(description="Send the frames of an HDF5 file to wakecast.")
    parser.add_argument("file", help="with measured_data/<channel> as (time, row, column)")
    parser.add_argument("--connect", default="tcp/127.0.0.1:7447")
    parser.add_argument("--key", default="rig/piv")
    parser.add_argument("--channels", default="u,v")
    parser.add_argument("--rate", type=float, default=400.0, help="frames a second")
    options = parser.parse_args()

    with h5py.File(options.file) as file:
        frames = np.stack([file["measured_data"][name] for name in options.channels.split(",")], axis=-1)
    with Sender(options.connect, options.key) as sender:
        start = time.monotonic()
        for number, field in enumerate(frames):
            time.sleep(max(0.0, start + number / options.rate - time.monotonic()))
            sender.send(field, number, time.time())
    print(f"sent {len(frames)} frames")


if __name__ == "__main__":
    main()
