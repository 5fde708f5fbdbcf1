"""A network whose layers are all matrix products, differentiated by hand.

`small`, `grid` and `mlp` are such chains. They are so small that autograd's bookkeeping would take
as long as their arithmetic. With x a layer's input and δ its error signal, the gradient by its
weights is δᵀx, and that by its bias is the sum of δ. Call everything here under `torch.no_grad`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tdlens.learning.fast.networks import Patches, QNetwork, Tiled
from tdlens.learning.fast.products import by_input, by_weight, product, through_activation
from tdlens.learning.networks import LEAK


class _Link(NamedTuple):
    weight: Tensor
    bias: Tensor
    leak: float
    scale: float
    """Of the weights: 1/255 on pixels."""

    def matrix(self) -> Tensor:
        """[outputs, inputs]"""
        matrix = self.weight.flatten(1)
        return matrix if self.scale == 1 else matrix * self.scale


class Steps(NamedTuple):
    """One layer's part of n steps θ − S ⊙ ∇ℓ_i, each on a single sample i."""

    inputs: Tensor
    """x [n, positions, inputs], scaled. A dense layer has one position."""
    signals: Tensor
    """δ [n, positions, outputs]"""
    sizes: Tensor
    """S [outputs, inputs]"""
    bias_sizes: Tensor

    def squared_lengths(self) -> Tensor:
        """[n]"""
        x, signals = self.inputs.double(), self.signals.double()
        if x.shape[1] == 1:
            weights = (signals[:, 0] ** 2 @ self.sizes.double() ** 2 * x[:, 0] ** 2).sum(dim=1)
        else:
            weights = (signals.mT @ x * self.sizes).square().sum(dim=(1, 2))
        return weights + (signals.sum(dim=1) * self.bias_sizes).square().sum(dim=1)


class Chain:
    """Works on the network's own weights, so it follows their updates."""

    @staticmethod
    def suits(network: nn.Module) -> bool:
        return (
            type(network) is QNetwork
            and isinstance(network.norm, nn.Identity)
            and all(isinstance(layer, Tiled | Patches) for layer in network.layers)
        )

    def __init__(self, network: nn.Module) -> None:
        assert isinstance(network, QNetwork)
        layers = [layer for layer in network.layers if isinstance(layer, Tiled | Patches)]
        self.windows: Callable[[Tensor], Tensor] = layers[0].windows
        """From states to the rows that the first layer multiplies."""
        self.links = [
            *(_Link(layer.weight, layer.bias, layer.leak, layer.scale) for layer in layers),
            _Link(network.hidden.weight, network.hidden.bias, LEAK, 1),
            _Link(network.head.weight, network.head.bias, 1, 1),
        ]

    def forward(self, windows: Tensor) -> list[Tensor]:
        """Each layer's input as the rows of its product, and last the outputs [n, outputs]."""
        passed, x = [], windows
        for link in self.links:
            matrix = link.matrix()
            passed.append(x := x.view(-1, matrix.shape[1]))
            x = product(x, matrix, link.bias, link.leak)
        return [*passed, x]

    def signals(self, passed: list[Tensor], slopes: Tensor) -> list[Tensor]:
        """Each layer's δ, from the loss's gradient by the outputs."""
        signals = [slopes]
        for place in range(len(self.links) - 1, 0, -1):
            below, outer = self.links[place - 1], by_input(signals[0], self.links[place].matrix())
            signal = through_activation(outer, passed[place], below.leak)
            signals.insert(0, signal.view(-1, below.bias.shape[0]))
        return signals

    def gradients(self, passed: list[Tensor], slopes: Tensor) -> list[Tensor]:
        """In the order of the network's `parameters()`."""
        gradients = []
        for link, x, signal in zip(self.links, passed, self.signals(passed, slopes), strict=False):
            weight = by_weight(signal, x).view(link.weight.shape)
            gradients += [weight if link.scale == 1 else weight.mul_(link.scale), signal.sum(dim=0)]
        return gradients

    def steps(self, passed: list[Tensor], slopes: Tensor, sizes: Sequence[Tensor]) -> list[Steps]:
        """Each layer's part of a step on each sample. `sizes` are in the order of `gradients`."""
        signals, count = self.signals(passed, slopes), len(slopes)
        return [
            Steps(
                passed[place].view(count, -1, passed[place].shape[1]) * link.scale,
                signals[place].view(count, -1, signals[place].shape[1]),
                sizes[2 * place].flatten(1),
                sizes[2 * place + 1],
            )
            for place, link in enumerate(self.links)
        ]

    def tried(self, steps: list[Steps], states: dict[int, Tensor], rates: Tensor) -> Tensor:
        """The outputs on `states[i]` after `rates[i]` times sample i's step, one i after another.

        A convolution has few weights, and they are stepped. A dense layer's need not be: the step
        lowers its output on x′ by δ ⊙ (S·(x ⊙ x′) + S_bias), exactly.
        """
        convolutions = list(zip(self.links[:-2], steps[:-2], strict=True))
        flats = []
        for sample, own in states.items():
            x = self.windows(own)
            for link, (inputs, signals, sizes, bias_sizes) in convolutions:
                signal = signals[sample] * rates[sample]
                matrix = link.weight.flatten(1).addcmul(signal.T @ inputs[sample], sizes, value=-1)
                bias = link.bias.addcmul(signal.sum(dim=0), bias_sizes, value=-1)
                x = product(x.view(-1, matrix.shape[1]), matrix * link.scale, bias, link.leak)
            flats.append(x.view(len(own), -1))
        x = torch.cat(flats)
        owners = [sample for sample, own in states.items() for _ in range(len(own))]
        owner = torch.tensor(owners, device=x.device)
        for link, step in zip(self.links[-2:], steps[-2:], strict=True):
            reach = product(step.inputs[:, 0].index_select(0, owner).mul_(x), *step[2:])
            signal = (step.signals[:, 0] * rates[:, None]).index_select(0, owner)
            y = product(x, link.weight, link.bias).addcmul_(signal, reach, value=-1)
            x = F.leaky_relu_(y, link.leak)
        return x
