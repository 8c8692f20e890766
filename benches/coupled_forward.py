"""A forward pass of Multiphysics Bench's FNO size and of the DeepONet, beside the same networks in PyTorch."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from harness import print_row, wakecast
from neuralop.models import FNO
from peers import median_ms
from safetensors.torch import load_file
from torch import Tensor, nn

CELLS = 128


class DeepOnet(nn.Module):
    """Takes what `wakecast export` writes, for a grid whose sides are multiples of 32."""

    def __init__(self, weights: dict[str, Tensor]) -> None:
        super().__init__()
        shapes = [weights[f"convolutions.{index}.weight"].shape for index in range(4)]
        self.convolutions = nn.ModuleList(nn.Conv2d(ins, outs, size, stride=size) for outs, ins, size, _ in shapes)

        def linear(name: str) -> nn.Linear:
            return nn.Linear(*weights[f"{name}.weight"].shape[::-1])

        self.branch = nn.ModuleList(linear(f"branch.{index}") for index in range(2))
        self.trunk = nn.ModuleList(linear(f"trunk.{index}") for index in range(3))
        self.output = linear("output")
        self.load_state_dict(weights)

    def functions(self) -> Tensor:
        places = (2 * torch.arange(CELLS) + 1) / CELLS - 1
        return self.trunk[2](self.trunk[1](self.trunk[0](torch.cartesian_prod(places, places)).relu()).relu())

    def forward(self, x: Tensor, functions: Tensor) -> Tensor:
        for convolution in self.convolutions:
            x = convolution(x).relu()
        coefficients = self.branch[1](self.branch[0](x.flatten(1)).relu())[:, None] * self.output.weight
        return (coefficients @ functions.T + self.output.bias[:, None]).unflatten(2, (CELLS, CELLS))


def compare(name: str, model: Path, folder: Path, given: Tensor, expected: Tensor, times: list[float]) -> None:
    scales = wakecast("inspect", model)["normaliser"]
    into, out_of = (np.array([[*scale.values()] for scale in scales[side]], "f4").T for side in ("inputs", "outputs"))
    np.save(folder / "input.npy", given.movedim(1, -1).numpy()[None] * into[1] + into[0])
    wakecast("predict", model, folder / "input.npy", "-o", folder / "output.npy")
    found, expected = (np.load(folder / "output.npy")[0] - out_of[0]) / out_of[1], expected.movedim(1, -1).numpy()
    error, ours = np.linalg.norm(found - expected) / np.linalg.norm(expected), wakecast("bench", model)["median_ms"]
    theirs = ", ".join(f"{ms:.3g}" for ms in times)
    print_row(name, theirs, f"{ours:.3g}", f"{min(times) / ours:.1f}x", f"{error:.0e}")


@torch.inference_mode()
def main() -> None:
    print_row("Network", "PyTorch", "wakecast", "Ratio", "Error")
    print_row(*["---"] * 5)
    given = torch.randn(1, 1, CELLS, CELLS)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        model, weights = folder / "model.safetensors", folder / "weights.safetensors"
        fno = FNO(n_modes=(12, 12), in_channels=1, out_channels=3, hidden_channels=128).eval()
        torch.save(fno.state_dict(), folder / "fno.pth")
        task = ["--steady", "--grid=128x128", "--inputs=kappa", "--outputs=ec_V,u_flow,v_flow", "--stats=none"]
        wakecast("import", folder / "fno.pth", "-o", model, *task)
        compare("FNO: width 128, 12 x 12 modes", model, folder, given, fno(given), [median_ms(lambda: fno(given))])

        wakecast("simulate", "electro-fluid", "-o", folder, "--samples=20")
        wakecast("train", folder / "E_flow", "-o", model, "--family=deeponet", "--logarithm=none", "--updates=20")
        wakecast("export", model, "-o", weights)
        network = DeepOnet(load_file(weights))
        functions = network.functions()
        times = [median_ms(lambda: network(given, network.functions())), median_ms(lambda: network(given, functions))]
        compare("DeepONet; and with its trunk kept", model, folder, given, network(given, functions), times)


if __name__ == "__main__":
    main()
