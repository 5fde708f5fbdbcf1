"""Capacity (Lyle et al., 2022): how well a copy of the network can still fit new targets."""

import copy
from typing import Any

import torch
from torch import Tensor

from tdlens.learning.models import Network, precise
from tdlens.learning.optimizers import trainable
from tdlens.learning.protocols import Batch, Model
from tdlens.probes.base import Periodic, apart
from tdlens.probes.settings import Probing
from tdlens.probes.states import FixedStates
from tdlens.seeding import stream, subseed

_RATE, _BATCH = 1e-3, 32
"""Of the copy's Adam. They are the same for every run, so that only the weights differ."""


class Capacity(Periodic):
    """The copy's mean squared error after `capacity_steps` toward a random network's outputs.

    Each target is scaled to variance 1, so a constant scores 1. It is centred on the copy's own
    mean output: otherwise the error would mostly tell how large the values have grown.
    """

    trace = "capacity"
    saved = ("rows", "states")

    @staticmethod
    def wanted(model: Model, settings: Probing) -> bool:
        return settings.capacity_probes > 0

    def __init__(self, learner: Model, settings: Probing, total: int) -> None:
        super().__init__(learner, settings, total)
        self.states = FixedStates(self.data, settings.fixed_states, self.seed)

    def count(self) -> int:
        return self.settings.capacity_probes

    def before(self, update: int, batch: Batch) -> None:
        if update == 1:
            self.record(0)

    def measure(self, update: int) -> list[dict[str, Any]]:
        self.states.draw()
        with apart(self.data.device):
            network = copy.deepcopy(self.learner.network).eval()
            targets = self._pattern() + self.states.evaluate(network).mean(dim=0)
            self._fit(network, targets)
            error = float(precise(self.states.evaluate(network) - targets).square().mean())
        return [{"error": error, "states": len(targets)}]

    def latest(self) -> dict[str, float]:
        return {"capacity_error": self.rows[-1]["error"]} if self.rows else {}

    def _pattern(self) -> Tensor:
        """The same random network's outputs at every measurement, standardised."""
        fresh = copy.deepcopy(self.learner.network).eval()
        fresh.draw(subseed(self.seed, "capacity targets"))
        outputs = self.states.evaluate(fresh)
        return (outputs - outputs.mean(dim=0)) / outputs.std(dim=0, correction=0)

    def _fit(self, network: Network, targets: Tensor) -> None:
        optimizer = torch.optim.Adam(trainable(network.parameters()), _RATE, fused=True)
        shape = (self.settings.capacity_steps, _BATCH)
        for some in stream(self.seed, "capacity minibatches").integers(len(targets), size=shape):
            optimizer.zero_grad()
            outputs = network(self.states.frames.inputs(self.states.index[some]))
            (outputs - targets[some]).square().mean().backward()
            optimizer.step()
