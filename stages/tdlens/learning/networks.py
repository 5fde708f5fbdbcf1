"""The networks, as the papers define them.

Runs train `fast.networks`, which lays the same weights out for speed. It is built from the table
here, and tested against `textbook`.
"""

import math
from typing import NamedTuple

import torch
from torch import nn

from tdlens.envs.settings import HISTORY

LEAK = 0.01


class Convolution(NamedTuple):
    channels: int
    kernel: int
    stride: int
    padding: int = 0


class Architecture(NamedTuple):
    """Convolutions over frames of `side` pixels, a hidden layer of `width` units, and the head."""

    side: int
    convolutions: list[Convolution]
    width: int

    @property
    def flat(self) -> int:
        """How many numbers the convolutions give."""
        side = self.side
        for _, kernel, stride, padding in self.convolutions:
            side = (side + 2 * padding - kernel) // stride + 1
        return side**2 * self.convolutions[-1].channels


ARCHITECTURES = {
    # The gain paper, with the padding of its authors' code.
    "paper": Architecture(
        84, [Convolution(32, 8, 4, 4), Convolution(64, 4, 2, 2), Convolution(64, 3, 1, 1)], 512
    ),
    # Mnih et al. (2015).
    "nature": Architecture(
        84, [Convolution(32, 8, 4), Convolution(64, 4, 2), Convolution(64, 3, 1)], 512
    ),
    # Data-efficient Rainbow (van Hasselt et al., 2019). Frames are shrunk to fit, not cropped.
    "small": Architecture(75, [Convolution(32, 5, 5), Convolution(64, 5, 5)], 256),
}
MLP_WIDTH = 64
"""`mlp` has two hidden layers of so many units."""
GRID_CONVOLUTION, GRID_WIDTH = Convolution(16, 3, 1), 128
"""`grid` is the network of MinAtar's paper (Young and Tian, 2019)."""


def textbook(
    shape: tuple[int, ...], outputs: int, name: str, layer_norm: bool = False
) -> nn.Sequential:
    """To outputs from vectors or grids of `shape`, or from pixels [n, 4, side, side] in 0…1.

    A grid's `shape` is (channels, height, width).
    """
    layers: list[nn.Module] = []
    if name == "mlp":
        layers += [nn.Linear(shape[0], MLP_WIDTH), nn.LeakyReLU(LEAK)]
        flat = width = MLP_WIDTH
    elif name == "grid":
        layers += [nn.Conv2d(shape[0], *GRID_CONVOLUTION), nn.LeakyReLU(LEAK)]
        flat, width = grid_outputs(*shape[1:]), GRID_WIDTH
    else:
        architecture, channels = ARCHITECTURES[name], HISTORY
        for convolution in architecture.convolutions:
            layers += [nn.Conv2d(channels, *convolution), nn.LeakyReLU(LEAK)]
            channels = convolution.channels
        flat, width = architecture.flat, architecture.width
    norm = [nn.LayerNorm(width)] if layer_norm else []
    hidden = [nn.Flatten(), nn.Linear(flat, width), *norm, nn.LeakyReLU(LEAK)]
    return nn.Sequential(*layers, *hidden, nn.Linear(width, outputs))


def grid_outputs(height: int, width: int) -> int:
    """How many numbers the convolution of `grid` gives."""
    channels, kernel = GRID_CONVOLUTION[:2]
    return channels * (height - kernel + 1) * (width - kernel + 1)


def glorot(
    shape: torch.Size, fan_in: int, fan_out: int, generator: torch.Generator
) -> torch.Tensor:
    """Initial weights, drawn on the CPU so that devices agree. Biases start at 0."""
    bound = math.sqrt(6 / (fan_in + fan_out))
    return torch.empty(shape).uniform_(-bound, bound, generator=generator)
