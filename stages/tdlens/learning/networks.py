"""The networks, laid out so that an update is little more than matrix products.

Activations are channels-last throughout. Each first convolution reads frames that were cut into
cells of its stride (see `frames.Cut`), which is the same function with its weights reordered.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tdlens.errors import UserError
from tdlens.learning.device import upload
from tdlens.learning.frames import Cut, Flat, Frames
from tdlens.learning.products import dense

LEAK = 0.01
CUTS = {"paper": Cut(84, 4), "nature": Cut(84, 4), "small": Cut(75, 5, block=5)}
_CHUNK = {"cpu": 64, "cuda": 1024}
"""States in one forward pass outside training; on a CPU, few enough to stay in its cache."""


def cut_for(network: str, frame: tuple[int, ...]) -> Cut | Flat:
    """How a network reads frames of this shape."""
    if len(frame) == 1 and network in CUTS:
        raise UserError(
            f"The network `{network}` reads pictures, but this game's states are vectors. "
            "Set `network: mlp`."
        )
    if len(frame) > 1 and network == "mlp":
        raise UserError("The network `mlp` reads vectors, but this game's states are pictures.")
    return Flat(*frame) if len(frame) == 1 else CUTS.get(network, Cut(frame[0], frame[0]))


class Convolution(nn.Module):
    """A convolution and its activation. `area` is the kernel's size in the uncut frame."""

    def __init__(self, shape: tuple[int, ...], area: int, leak: float, scale: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(shape))
        self.bias = nn.Parameter(torch.empty(shape[0]))
        self.area, self.leak, self.scale = area, leak, scale

    def kernel(self) -> Tensor:
        # Scaling the weights by 1/255 is far cheaper than scaling the pixels.
        return self.weight if self.scale == 1 else self.weight * self.scale


class Tiled(Convolution):
    """Stride equals kernel, so each output is one row of a matrix product."""

    def __init__(self, inputs: int, outputs: int, area: int, leak: float, scale: float = 1) -> None:
        super().__init__((outputs, inputs * area), area, leak, scale)

    def forward(self, x: Tensor) -> Tensor:
        y = dense(x.reshape(-1, self.weight.shape[1]), self.kernel(), self.bias, self.leak)
        return y.view(len(x), -1, len(self.bias))


class Dense(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return dense(x, self.weight, self.bias)


class Sliding(Convolution):
    """Overlapping windows over [B, positions, channels], the positions forming a square.

    Where the stride is 2, each pair of neighbours in a row is read as one position with twice the
    channels. That is the same memory and the same sum, with a faster gradient.
    """

    def __init__(
        self, inputs: int, outputs: int, window: tuple[int, int, int], leak: float, cell: int = 1
    ) -> None:
        size, self.stride, self.padding = window
        shape = (outputs, size, size, inputs * cell**2)
        super().__init__(shape, (size * cell) ** 2, leak, 1 / 255 if cell > 1 else 1)

    def forward(self, x: Tensor) -> Tensor:
        side, lanes = math.isqrt(x.shape[1]), x.shape[2] * self.stride
        image = x.view(len(x), side, -1, lanes).permute(0, 3, 1, 2)
        kernel = self.kernel().view(*self.weight.shape[:2], -1, lanes).permute(0, 3, 1, 2)
        stride, padding = ((n, n // self.stride) for n in (self.stride, self.padding))
        y = F.conv2d(image, kernel, self.bias, stride, padding)
        return F.leaky_relu_(y, self.leak).permute(0, 2, 3, 1).flatten(1, 2)


def torso(name: str, leak: float, inputs: int = 0) -> tuple[list[nn.Module], int, int]:
    """A network's convolutions, how many numbers they give, and the width of its hidden layer.

    Only `mlp` reads `inputs`.
    """
    if name == "mlp":
        return [Tiled(inputs, 64, 1, leak)], 64, 64
    if name == "small":
        return [Tiled(4, 32, 25, leak, 1 / 255), Tiled(32, 64, 25, leak)], 576, 256
    padded = name == "paper"
    # 8×8/4 with padding 4 on pixels is 2×2/1 with padding 1 on cells of 4×4.
    layers: list[nn.Module] = [
        Sliding(4, 32, (2, 1, 1 * padded), leak, cell=4),
        Sliding(32, 64, (4, 2, 2 * padded), leak),
        Sliding(64, 64, (3, 1, 1 * padded), leak),
    ]
    return layers, 9216 if padded else 3136, 512


class Network(nn.Module):
    """What learners and probes ask of a network."""

    def trace(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The outputs, and each hidden layer's with its units last. The last are the features Φ."""
        return self(x), [x.flatten(1)]

    def features(self, x: Tensor) -> Tensor:
        return self.trace(x)[1][-1]

    def hidden_weight(self) -> Tensor | None:
        """The matrix of the layer that gives the features, if there is one."""
        return None

    def draw(self, seed: int) -> None:
        initialise(self, seed)


class QNetwork(Network):
    """Layers, then a last hidden layer whose activations are the features Φ, then a linear head."""

    def __init__(
        self, layers: list[nn.Module], flat: int, width: int, outputs: int, layer_norm: bool = False
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(layers)
        self.hidden = Dense(flat, width)
        self.norm = nn.LayerNorm(width) if layer_norm else nn.Identity()
        self.head = nn.Linear(width, outputs)

    def trace(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        outputs = []
        for layer in self.layers:
            outputs.append(x := layer(x))
        features = F.leaky_relu(self.norm(self.hidden(x.flatten(1))), LEAK)
        return self.head(features), [*outputs, features]

    def forward(self, x: Tensor) -> Tensor:
        return self.trace(x)[0]

    def hidden_weight(self) -> Tensor:
        return self.hidden.weight


def build_network(name: str, outputs: int, layer_norm: bool = False, inputs: int = 0) -> QNetwork:
    """A built-in network, whose weights are still to be drawn."""
    return QNetwork(*torso(name, LEAK, inputs), outputs, layer_norm)


@torch.no_grad()
def initialise(network: nn.Module, seed: int) -> None:
    """Glorot-uniform weights and zero biases, drawn on the CPU so that devices agree."""
    generator = torch.Generator().manual_seed(seed)
    for layer in network.modules():
        if isinstance(layer, nn.LayerNorm):
            layer.reset_parameters()
        elif isinstance(layer, Convolution | nn.Linear):
            fan_in, fan_out = layer.weight[0].numel(), len(layer.weight) * getattr(layer, "area", 1)
            bound = math.sqrt(6 / (fan_in + fan_out))
            drawn = torch.empty(layer.weight.shape).uniform_(-bound, bound, generator=generator)
            layer.weight.copy_(drawn)
            layer.bias.zero_()


def input_chunks(frames: Frames, stacks: np.ndarray) -> Iterator[Tensor]:
    """The inputs of many states, a few at a time."""
    chunks = max(1, round(len(stacks) / _CHUNK.get(frames.device.type, _CHUNK["cuda"])))
    for chunk in upload(stacks, frames.device).tensor_split(chunks):
        yield frames.inputs(chunk)


@torch.no_grad()
def evaluate(function: Callable[[Tensor], Tensor], frames: Frames, stacks: np.ndarray) -> Tensor:
    """A network, or one of its methods, on any positive number of states."""
    return torch.cat([function(x) for x in input_chunks(frames, stacks)])
