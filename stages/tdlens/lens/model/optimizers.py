"""A user's optimisers: how many steps they have made, and of what size."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, optim

from tdlens.errors import UserError
from tdlens.learning.step_sizes import held_by, step_sizes


def listed(given: optim.Optimizer | Sequence[optim.Optimizer]) -> list[optim.Optimizer]:
    optimizers = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(optimizer, optim.Optimizer) for optimizer in optimizers):
        raise UserError("`optimizer` must be a `torch.optim.Optimizer`, or a list of them.")
    return optimizers  # type: ignore[return-value]


def steps_made(optimizers: list[optim.Optimizer], weights: list[Tensor]) -> int | None:
    """By their own count, which a checkpoint keeps. None if they keep none, as SGD."""
    states = (optimizer.state.get(weight, {}) for optimizer in optimizers for weight in weights)
    return min((int(state["step"]) for state in states if "step" in state), default=None)


def _norm(norms: Sequence[Tensor]) -> float:
    return math.sqrt(sum(float(norm) ** 2 for norm in norms))


class StepWatch:
    """Takes the step sizes of one update at the moment of each step, before a scheduler moves on.

    They include the factor by which clipping shrank the gradient. `expected` gives the length that
    the gradient should have, which tells clipping from the loss scale of mixed precision.
    """

    def __init__(
        self,
        optimizers: list[optim.Optimizer],
        weights: list[Tensor],
        expected: Callable[[], float],
    ) -> None:
        self._weights, self._expected = weights, expected
        self._raw: dict[Tensor, Tensor] = {}
        self._shrunk = 1.0
        self.sizes: dict[optim.Optimizer, list[Tensor] | None] = {}
        self.hooks = [
            *(
                weight.register_post_accumulate_grad_hook(self._differentiated)
                for weight in weights
            ),
            *(optimizer.register_step_pre_hook(self._stepping) for optimizer in optimizers),
            *(optimizer.register_step_post_hook(self._stepped) for optimizer in optimizers),
        ]

    def _differentiated(self, weight: Any) -> None:
        self._raw[weight] = weight.grad.detach().to_dense().norm()

    def _stepping(self, optimizer: optim.Optimizer, *_: object) -> None:
        groups = held_by(optimizer)
        grads = {w: w.grad for w in self._raw if w in groups and w.grad is not None}
        raw = _norm([self._raw[weight] for weight in grads])
        self._shrunk = (
            _norm([grad.to_dense().norm() for grad in grads.values()]) / raw if raw > 0 else 1.0
        )
        if self._shrunk < 0.01 and 0 < 64 * (expected := self._expected()) < raw < math.inf:
            self._shrunk *= 2 ** round(math.log2(raw / expected))

    @torch.no_grad()
    def _stepped(self, optimizer: optim.Optimizer, *_: object) -> None:
        if optimizer not in self.sizes:
            sizes = step_sizes(optimizer, self._weights)
            clipped = sizes is not None and self._shrunk != 1
            self.sizes[optimizer] = [s * self._shrunk for s in sizes or ()] if clipped else sizes
