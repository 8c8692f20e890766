"""RealPDEBench's FNO in PyTorch, written from its description, as a peer and a source of fixtures."""

from pathlib import Path
from typing import NamedTuple

import torch
from harness import wakecast
from torch import Tensor, nn
from torch.nn import functional

PADDING = 6


class Size(NamedTuple):
    """The sizes of a network and of its input."""

    frames: int
    rows: int
    columns: int
    inputs: int
    outputs: int
    modes: tuple[int, int, int]
    width: int
    layers: int = 4
    projection: int = 128


class SpectralConv(nn.Module):
    def __init__(self, width: int, modes: tuple[int, int, int]) -> None:
        super().__init__()
        self.modes = modes
        for corner in range(4):
            weights = torch.randn(width, width, *modes, dtype=torch.cfloat) / width**0.5
            self.register_parameter(f"weights{corner + 1}", nn.Parameter(weights))

    def forward(self, x: Tensor) -> Tensor:
        time, rows, columns = self.modes
        spectrum = torch.fft.rfftn(x, dim=(-3, -2, -1))
        kept = torch.zeros_like(spectrum)
        for corner, weights in enumerate(self.parameters()):
            block = (
                ...,
                slice(-time, None) if corner % 2 else slice(time),
                slice(-rows, None) if corner // 2 else slice(rows),
                slice(columns),
            )
            kept[block] = torch.einsum("bitrc,iotrc->botrc", spectrum[block], weights)
        result: Tensor = torch.fft.irfftn(kept, s=x.shape[-3:])
        return result


class Fno(nn.Module):
    """Maps (batch, time, row, column, channel) to the same, with full FFTs, as its authors run it."""

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.size = size
        self.fc0 = nn.Linear(size.inputs + 3, size.width)
        self.spectral_convs = nn.ModuleList(SpectralConv(size.width, size.modes) for _ in range(size.layers))
        self.convs = nn.ModuleList(nn.Conv3d(size.width, size.width, 1) for _ in range(size.layers))
        self.bns = nn.ModuleList(nn.BatchNorm3d(size.width) for _ in range(size.layers))
        self.fc1 = nn.Linear(size.width, size.projection)
        self.fc2 = nn.Linear(size.projection, size.outputs)
        # Away from the identity, so that a wrong batch norm shows.
        for tensor in self.bns.state_dict().values():
            if tensor.is_floating_point():
                tensor += 0.3 * torch.rand_like(tensor)

    def lift(self, window: Tensor) -> Tensor:
        axes = [torch.linspace(0, 1, points, device=window.device) for points in window.shape[1:4]]
        coordinates = torch.cartesian_prod(*axes).reshape(*window.shape[1:4], 3).expand(len(window), -1, -1, -1, -1)
        return functional.pad(self.fc0(torch.cat([window, coordinates], -1)), (0, 0) + (0, PADDING) * 3)

    def project(self, x: Tensor) -> Tensor:
        result: Tensor = self.fc2(functional.gelu(self.fc1(x[:, :-PADDING, :-PADDING, :-PADDING])))
        return result

    def forward(self, window: Tensor) -> Tensor:
        x = self.lift(window).movedim(-1, 1).contiguous()
        for index, (spectral, pointwise, norm) in enumerate(
            zip(self.spectral_convs, self.convs, self.bns, strict=True)
        ):
            x = norm(spectral(x) + pointwise(x))
            if index + 1 < self.size.layers:
                x = functional.gelu(x)
        return self.project(x.movedim(1, -1))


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
