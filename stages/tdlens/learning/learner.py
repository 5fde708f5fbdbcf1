"""The one update that offline and online runs share."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tdlens.learning.networks import QNetwork, initialise
from tdlens.learning.objectives import Objective, chosen
from tdlens.learning.optimizers import build_optimizer, reset_optimizer
from tdlens.learning.penalty import singular_value_gap
from tdlens.seeding import subseed


class Batch(NamedTuple):
    """A minibatch: its rows on the host, and what the update reads on the device."""

    rows: np.ndarray
    stacks: Tensor
    columns: Tensor
    targets: Tensor


class Update(NamedTuple):
    """The minibatch's mean loss and predictions before a step, and its predictions after."""

    loss: Tensor
    before: Tensor
    after: Tensor


class Learner:
    """A network, an objective and an optimiser.

    With `look_back`, each update evaluates its minibatch once more, for Δ. Without it,
    `Update.after` is empty.
    """

    saved = ("network", "objective", "optimizer", "updates", "born")

    def __init__(self, network: QNetwork, objective: Objective, look_back: bool = False) -> None:
        self.objective, self.data, self.settings = objective, objective.data, objective.settings
        self.seed, self.device = objective.seed, self.data.frames.device
        self.network, self.look_back = network.to(self.device), look_back
        self.updates = 0
        self.born = 0
        """The update after which the present weights were drawn."""
        initialise(self.network, subseed(self.seed, "weights"))
        self.optimizer = build_optimizer(self.network.parameters(), self.settings)
        objective.attach(self.network)

    def batches(self, rows: np.ndarray) -> list[Batch]:
        """Minibatches [n, B] that no target refresh separates, prepared all at once."""
        flat = rows.ravel()
        self.objective.prepare(flat)
        arrays = (
            self.data.stacks[rows],
            self.objective.columns(flat).reshape(rows.shape),
            self.objective.targets(flat).astype(np.float32).reshape(rows.shape),
        )
        tensors = [torch.from_numpy(a).to(self.device, non_blocking=True) for a in arrays]
        return [Batch(*parts) for parts in zip(rows, *tensors, strict=True)]

    def update(self, batch: Batch) -> Update:
        self.updates += 1
        return Update(*self._step(batch.stacks, batch.columns, batch.targets))

    def _step(self, stacks: Tensor, columns: Tensor, targets: Tensor) -> tuple[Tensor, ...]:
        inputs = self.data.frames.inputs(stacks)
        features = self.network.features(inputs)
        outputs = self.network.head(features)
        total = loss = self.objective.loss(outputs, columns, targets).mean()
        if self.settings.penalty:
            total = loss + self.settings.penalty * singular_value_gap(features)
        total.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()
        with torch.no_grad():
            before = chosen(outputs, columns)
            after = chosen(self.network(inputs), columns) if self.look_back else before[:0]
        return loss.detach(), before, after

    def turn_over(self) -> None:
        """Between two updates: refresh the target, then redraw the weights, if either is due."""
        if self.updates % self.settings.target_period == 0:
            self.objective.refresh(self.network)
        if self.settings.reset_period and self.updates % self.settings.reset_period == 0:
            initialise(self.network, subseed(self.seed, "weights", self.updates))
            reset_optimizer(self.optimizer)
            self.born = self.updates
