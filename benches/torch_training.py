"""Train in PyTorch, as a user's own script would, and print the time and the test RMSE as JSON."""

import argparse
import json
import time
from pathlib import Path

import h5py
import numpy as np
import torch
from neuralop.models import FNO
from torch import Tensor, nn
from torch_fno import Fno, Size

FRAMES, BATCH = 10, 8


class Stacked(nn.Module):
    """neuraloperator's FNO on (batch, time, row, column, channel), with the frames stacked as channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        stacked = FRAMES * channels
        self.fno = FNO(
            n_modes=(16, 24), in_channels=stacked, out_channels=stacked, hidden_channels=32, domain_padding=0.1
        )

    def forward(self, window: Tensor) -> Tensor:
        return self.fno(window.movedim(-1, 2).flatten(1, 2)).unflatten(1, (FRAMES, -1)).movedim(2, -1)


def read(path: Path) -> Tensor:
    with h5py.File(path) as file:
        return torch.from_numpy(np.stack([file["measured_data/u"], file["measured_data/v"]], -1))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with train.h5 and test.h5")
    parser.add_argument("--family", choices=["neuraloperator", "realpdebench"], default="neuraloperator")
    parser.add_argument("--updates", type=int, default=900)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()

    torch.manual_seed(0)
    torch.set_default_device(options.device)
    train, test = (read(options.folder / name).to(options.device) for name in ("train.h5", "test.h5"))
    mean, deviation = train.mean((0, 1, 2)), train.std((0, 1, 2))
    windows = ((train - mean) / deviation).unfold(0, 2 * FRAMES, 1).movedim(-1, 1)
    size = Size(FRAMES, train.shape[1], train.shape[2], 2, 2, (2, 6, 8), 16)
    network = Stacked(2) if options.family == "neuraloperator" else Fno(size)
    optimiser = torch.optim.AdamW(network.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, total_steps=options.updates)
    start = time.perf_counter()
    for _ in range(options.updates):
        batch = windows[torch.randint(len(windows), (BATCH,))]
        optimiser.zero_grad()
        nn.functional.mse_loss(network(batch[:, :FRAMES]), batch[:, FRAMES:]).backward()
        optimiser.step()
        schedule.step()
    next(network.parameters()).cpu()  # Waits for a GPU.
    seconds = time.perf_counter() - start

    with torch.no_grad():
        batches = test.unfold(0, 2 * FRAMES, FRAMES).movedim(-1, 1).split(BATCH)
        errors = [
            network.eval()((batch[:, :FRAMES] - mean) / deviation) * deviation + mean - batch[:, FRAMES:]
            for batch in batches
        ]
    print(
        json.dumps(
            {"seconds": seconds, "updates": options.updates, "rmse": torch.cat(errors).square().mean().sqrt().item()}
        )
    )


if __name__ == "__main__":
    main()
