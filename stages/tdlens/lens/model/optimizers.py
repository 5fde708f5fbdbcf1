"""A user's optimisers: which weights they hold, and how they scale a gradient."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, optim

from tdlens.errors import UserError
from tdlens.learning.step_sizes import step_sizes


def _radam(state: dict[str, Any], group: dict[str, Any]) -> Any:
    """Liu et al. (2020): Adam's size times a rectifier, and plain momentum at first."""
    beta, step = group["betas"][1], float(state["step"])
    most = 2 / (1 - beta) - 1
    length = most - 2 * step * beta**step / (1 - beta**step)
    if length <= 5:
        return group["lr"]
    rectifier = (length - 4) * (length - 2) * most / ((most - 4) * (most - 2) * length)
    rate = group["lr"] * math.sqrt(rectifier * (1 - beta**step))
    return rate / (state["exp_avg_sq"].sqrt() + group["eps"])


def _nadam(state: dict[str, Any], group: dict[str, Any]) -> Any:
    square = state["exp_avg_sq"] / (1 - group["betas"][1] ** float(state["step"]))
    return group["lr"] / (square.sqrt() + group["eps"])


def _adagrad(state: dict[str, Any], group: dict[str, Any]) -> Any:
    rate = group["lr"] / (1 + (float(state["step"]) - 1) * group["lr_decay"])
    return rate / (state["sum"].sqrt() + group["eps"])


_FURTHER: dict[type, Callable[[dict[str, Any], dict[str, Any]], Any]] = {
    optim.RAdam: _radam,
    optim.NAdam: _nadam,
    optim.Adagrad: _adagrad,
    optim.Adamax: lambda state, group: group["lr"] / state["exp_inf"],
}


def held_by(optimizer: optim.Optimizer) -> dict[Tensor, dict[str, Any]]:
    return {weight: group for group in optimizer.param_groups for weight in group["params"]}


def listed(given: optim.Optimizer | Sequence[optim.Optimizer]) -> list[optim.Optimizer]:
    optimizers = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(optimizer, optim.Optimizer) for optimizer in optimizers):
        raise UserError("`optimizer` must be a `torch.optim.Optimizer`, or a list of them.")
    return optimizers  # type: ignore[return-value]


def sizes_of(optimizer: optim.Optimizer, weights: list[Tensor]) -> list[Tensor] | None:
    """What its latest step multiplied each gradient by; 0 for a weight that it does not hold."""
    if (rule := _FURTHER.get(type(optimizer))) is None or hasattr(optimizer, "step_size"):
        return step_sizes(optimizer, weights)
    groups, states = held_by(optimizer), optimizer.state
    return [
        torch.zeros_like(w) + (rule(states[w], groups[w]) if states.get(w) else 0) for w in weights
    ]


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
            sizes = sizes_of(optimizer, self._weights)
            clipped = sizes is not None and self._shrunk != 1
            self.sizes[optimizer] = [s * self._shrunk for s in sizes or ()] if clipped else sizes
