"""Runs the release binary for the benchmarks."""

import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from torch_fno import Size

BINARY = Path(__file__).parents[1] / "target/release/wakecast"


def measured(*arguments: object) -> dict[str, Any]:
    """A command's JSON result, with its `wall_s` and `peak_mb` as GNU time measures them."""
    with tempfile.NamedTemporaryFile("r") as usage:
        command = ["time", "-o", usage.name, "-f", "%e %M", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(done.stderr)
        seconds, kibibytes = map(float, usage.read().split())
    result: dict[str, Any] = json.loads(done.stdout.splitlines()[-1])
    return result | {"wall_s": seconds, "peak_mb": kibibytes * 1024 / 1e6}


def wakecast(*arguments: object) -> dict[str, Any]:
    return measured(BINARY, *arguments, "--json")


def import_checkpoint(checkpoint: Path, size: Size, sensed: int) -> Path:
    """Imports a network whose first `sensed` channels are what a rig measures."""
    names = [*"uvp", *(f"c{index}" for index in range(3, 16))]
    model = checkpoint.with_suffix(".safetensors")
    frames = [f"--window={size.frames}", f"--horizon={size.frames}", f"--grid={size.rows}x{size.columns}"]
    channels = {
        "inputs": names[: size.inputs],
        "outputs": names[: size.outputs],
        "unmeasured": names[sensed : size.outputs] or ["none"],
    }
    wakecast(
        "import",
        checkpoint,
        "-o",
        model,
        "--stats=none",
        *frames,
        *(f"--{key}={','.join(names)}" for key, names in channels.items()),
    )
    return model


def print_row(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
