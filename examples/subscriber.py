"""Print a run's scores and alerts, and its forecasts for the next frame, until the run ends.

pip install eclipse-zenoh numpy
python subscriber.py
"""

import argparse
import json
from typing import Any

import numpy as np
import zenoh
from numpy.typing import NDArray
from sender import HEADER, connect


def decode(message: bytes) -> tuple[int, NDArray[np.float32]]:
    """A forecast's frame number, and its field as (row, column, channel)."""
    _, _, channels, rows, columns, number, _ = HEADER.unpack_from(message)
    return number, np.frombuffer(message, "<f4", offset=HEADER.size).reshape(rows, columns, channels)


def show_forecast(sample: zenoh.Sample) -> None:
    number, field = decode(sample.payload.to_bytes())
    print(f"forecast for frame {number}: shape {field.shape}, mean {field.mean():.4g}\n", end="", flush=True)


def describe(event: dict[str, Any]) -> str:
    match event["event"]:
        case "score":
            return f"score from frame {event['frame']}: RMSE {event['rmse']:.4g}"
        case "status":
            return f"status: {event['frames_received']} frames, {event['windows']} windows"
        case "summary":
            return f"summary: {event['windows']} windows, RMSE {event['rmse']}"
        case kind:
            return f"{kind}: {event.get('message', '')}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Print what a wakecast run publishes.")
    parser.add_argument("--connect", default="tcp/127.0.0.1:7447")
    parser.add_argument("--name", default="*", help="the rig's name; any, by default")
    options = parser.parse_args()

    with connect(options.connect) as session:
        session.declare_subscriber(f"wakecast/{options.name}/forecast/1", show_forecast)
        events = session.declare_subscriber(f"wakecast/{options.name}/*")
        for sample in events:
            event = json.loads(sample.payload.to_string())
            print(f"{describe(event)}\n", end="", flush=True)
            if event["event"] == "summary":
                break


if __name__ == "__main__":
    main()
