"""The optimisers, as `torch.optim` defines them.

The four built-in ones run as `fast.optimizers`, which is made from, and tested against, these.
"""

import inspect
from collections.abc import Iterable
from functools import partial
from typing import Any, Protocol

from torch import Tensor, optim

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.learning.settings import Learning
from tdlens.learning.step_sizes import step_sizes


def definition(settings: Learning) -> "partial[Any]":
    """What builds the optimiser from the weights. `weight_decay` is coupled L2."""
    name, eps, l2 = settings.optimizer, settings.optimizer_eps, settings.weight_decay
    built_in: dict[str, partial[Any]] = {
        "adam": partial(optim.Adam, betas=(settings.adam_beta1, settings.adam_beta2), eps=eps),
        "rmsprop": partial(optim.RMSprop, alpha=settings.rmsprop_decay, eps=eps),
        "sgd": partial(optim.SGD, momentum=0.0),
        "momentum": partial(optim.SGD, momentum=settings.momentum),
    }
    make = built_in.get(name) or plugins.load(name)
    if twice := {"lr", "weight_decay"} & make.keywords.keys():
        raise UserError(f"`{name}`: set `{min(twice)}` as a key of the block, not as an argument.")
    accepted = inspect.signature(make).parameters.values()
    if any(p.name == "weight_decay" or p.kind is p.VAR_KEYWORD for p in accepted):
        make = partial(make, weight_decay=l2)
    elif l2:
        raise UserError(f"`{name}` takes no `weight_decay`. Set `weight_decay: 0` in its block.")
    return partial(make, lr=settings.lr)


class Optimizer(Protocol):
    def step(self, loss: Tensor) -> None:
        """Differentiate the loss, and move the weights."""

    def reset(self) -> None:
        """Forget all history."""

    def step_sizes(self) -> list[Tensor] | None:
        """For each weight, lr/(√v̂ + ε), or lr where there is no v̂. None if that is unknown."""


def trainable(weights: Iterable[Tensor]) -> list[Tensor]:
    return [weight for weight in weights if weight.requires_grad]


class TorchOptimizer:
    """Any `torch.optim.Optimizer`, which `make` builds from the weights."""

    saved = ("inner",)

    def __init__(self, weights: Iterable[Tensor], make: "partial[Any]") -> None:
        self.weights, self._make = trainable(weights), make
        self.reset()

    def step(self, loss: Tensor) -> None:
        loss.backward()
        self.inner.step()
        self.inner.zero_grad()

    def reset(self) -> None:
        self.inner = self._make(self.weights)
        if not isinstance(self.inner, optim.Optimizer):
            kind = type(self.inner).__name__
            raise UserError(f"The optimiser must be a `torch.optim.Optimizer`, not a {kind}.")

    def step_sizes(self) -> list[Tensor] | None:
        return step_sizes(self.inner, self.weights)
