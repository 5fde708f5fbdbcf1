"""A user's network, loss and optimiser, as the `Model` that probes watch."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from tdlens.errors import UserError
from tdlens.learning.models import AnyNetwork, evaluate
from tdlens.learning.objective import Scoring
from tdlens.learning.optimizers import trainable
from tdlens.learning.settings import Learning
from tdlens.learning.step_sizes import step_sizes
from tdlens.lens.episodes import Array, LoopData, on_host

Loss = Callable[[Tensor, Tensor], Tensor]
Targets = Callable[..., Array]
_Numbers = TypeVar("_Numbers", np.ndarray, Tensor)


class Values(AnyNetwork):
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


@dataclass(eq=False)
class LoopScoring(Scoring):
    data: LoopData
    settings: Learning
    seed: int
    outputs: int
    target: Values
    own_loss: Loss | None
    own_targets: Targets | None

    def columns(self, rows: np.ndarray) -> np.ndarray:
        if self.outputs == 1:
            return np.zeros_like(rows)
        if not np.isin(actions := super().columns(rows), np.arange(self.outputs)).all():
            raise UserError(
                f"The model has {self.outputs} outputs, but `actions` has other values."
            )
        return actions.astype(np.int64)

    def next_values(self, rows: np.ndarray) -> np.ndarray:
        return on_host(evaluate(self.target, self.data, self.data.after(rows)).amax(dim=1).double())

    @property
    def is_one_step(self) -> bool:
        return self.own_targets is None

    @torch.no_grad()
    def targets(self, rows: np.ndarray) -> np.ndarray:
        if self.own_targets is None:
            return self.td_targets(rows)
        return _one_each("targets", on_host(self.own_targets(*self.data.index(rows))), len(rows))

    def loss(self, outputs: Tensor, columns: Tensor, targets: Tensor) -> Tensor:
        if self.own_loss is None:
            return super().loss(outputs, columns, targets)
        predictions = self.predictions(outputs, columns)
        return _one_each("loss", self.own_loss(predictions, targets.to(predictions)), len(outputs))


def _one_each(name: str, values: _Numbers, count: int) -> _Numbers:
    if tuple(values.shape) != (count,):
        raise UserError(
            f"`{name}` must give one number for each transition, [{count}], but gave "
            f"{list(values.shape)}."
        )
    return values


@dataclass(eq=False)
class LoopModel:
    network: Values
    objective: LoopScoring
    optimizer: torch.optim.Optimizer
    updates: int = 0
    reset_at: int = 0

    def step_sizes(self) -> list[Tensor] | None:
        return step_sizes(self.optimizer, trainable(self.network.parameters()))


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
