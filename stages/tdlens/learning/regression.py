"""Fitting all of a network's outputs to fixed targets, by Adam on the mean squared error."""

from collections.abc import Iterable

import torch
from torch import Tensor

from tdlens.learning.fast.optimizers import Adam
from tdlens.learning.models import Network
from tdlens.learning.optimizers import trainable


def regress(network: Network, minibatches: Iterable[tuple[Tensor, Tensor]], rate: float) -> None:
    """One step on each pair of inputs and targets [n, outputs]."""
    weights = trainable(network.parameters())
    if chain := network.chain():
        fused = Adam(weights, rate, betas=(0.9, 0.999), eps=1e-8)
        with torch.no_grad():
            for inputs, targets in minibatches:
                passed = chain.forward(chain.windows(inputs))
                fused.descend(
                    chain.gradients(passed, (passed[-1] - targets) * (2 / targets.numel()))
                )
        return
    optimizer = torch.optim.Adam(weights, rate, fused=True)
    for inputs, targets in minibatches:
        optimizer.zero_grad()
        (network(inputs) - targets).square().mean().backward()
        optimizer.step()
