"""A user's model, loss and optimiser, in the roles that the probes expect."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from tdlens.errors import UserError
from tdlens.learning.borrowed import Borrowed
from tdlens.learning.learner import Learner
from tdlens.learning.networks import evaluate
from tdlens.learning.objective import Objective
from tdlens.learning.optimizers import OwnOptimizer
from tdlens.learning.settings import Learning
from tdlens.learning.targets import one_step
from tdlens.lens.episodes import Array, Live, on_host

Loss = Callable[[Tensor, Tensor], Tensor]
Targets = Callable[..., Array]
_Numbers = TypeVar("_Numbers", np.ndarray, Tensor)


class Values(Borrowed):
    """A model of Q [n, actions], or of V [n] or [n, 1]."""

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.model(x)
        if not isinstance(outputs, Tensor) or outputs.dim() > 2 or outputs.shape[:1] != x.shape[:1]:
            gave = list(outputs.shape) if isinstance(outputs, Tensor) else type(outputs).__name__
            raise UserError(
                f"The model must map {len(x)} states to values [{len(x)}, actions], but gave "
                f"{gave}. Wrap it in a module that does."
            )
        return outputs.reshape(len(x), -1)


class OwnObjective(Objective):
    data: Live

    def __init__(
        self,
        data: Live,
        settings: Learning,
        seed: int,
        frozen: Values,
        loss: Loss | None,
        targets: Targets | None,
    ) -> None:
        super().__init__(data, settings, seed)
        self.frozen, self._loss, self._targets = frozen, loss, targets

    def columns(self, rows: np.ndarray) -> np.ndarray:
        if self.outputs == 1:
            return np.zeros_like(rows)
        actions = self.data.read("actions", rows)
        if not np.isin(actions, np.arange(self.outputs)).all():
            raise UserError(
                f"The model has {self.outputs} outputs, but `actions` has other values."
            )
        return actions.astype(np.int64)

    def td_targets(self, rows: np.ndarray) -> np.ndarray:
        data = self.data
        later = evaluate(self.frozen, data.frames, data.stacks[data.after(rows)]).amax(dim=1)
        discounts = np.where(data.read("terminated", rows), 0.0, self.settings.gamma)
        return one_step(data.read("rewards", rows), discounts, on_host(later.double()))

    def targets(self, rows: np.ndarray) -> np.ndarray:
        if self._targets is None:
            return self.td_targets(rows)
        where = np.divmod(rows, self.data.streams)[: self.data.source.rewards.ndim]
        with torch.no_grad():
            return _one_each("targets", on_host(self._targets(*where)), len(rows))

    def scorings(self, rows: np.ndarray) -> np.ndarray:
        td = self.td_targets(rows)
        own = td if self._targets is None else self.targets(rows)
        return np.stack([own, td, self.data.returns(rows, self.settings)])

    def loss(self, outputs: Tensor, columns: Tensor, targets: Tensor) -> Tensor:
        if self._loss is None:
            return super().loss(outputs, columns, targets)
        predictions = self.predictions(outputs, columns)
        return _one_each("loss", self._loss(predictions, targets.to(predictions)), len(outputs))


def _one_each(name: str, values: _Numbers, count: int) -> _Numbers:
    if tuple(values.shape) != (count,):
        raise UserError(
            f"`{name}` must give one number for each transition, [{count}], but gave "
            f"{list(values.shape)}."
        )
    return values


class Watched(Learner):
    """A learner that someone else updates."""

    def __init__(
        self, network: Values, objective: OwnObjective, optimizer: torch.optim.Optimizer
    ) -> None:
        self.network, self.objective, self.data = network, objective, objective.data
        self.settings, self.seed = objective.settings, objective.seed
        self.device, self.updates, self.born = self.data.frames.device, 0, 0
        self.optimizer = OwnOptimizer(network.parameters(), lambda _: optimizer)


@contextmanager
def unseen(device: torch.device, *models: nn.Module) -> Iterator[None]:
    """Evaluate models, leaving no trace in their modes, their statistics or torch's generators."""
    modes = [(layer, layer.training) for model in models for layer in model.modules()]
    try:
        for layer, _ in modes:
            layer.training = False
        gpus = [device] if device.type == "cuda" else []
        with (
            torch.random.fork_rng(gpus),
            torch.enable_grad(),
            torch.autocast(device.type, enabled=False),
        ):
            yield
    finally:
        for layer, was in modes:
            layer.training = was
