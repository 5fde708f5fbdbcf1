"""Hearing of every optimiser's step, since a loop may make a new optimiser at any time."""

import weakref
from collections.abc import Callable
from functools import cache

from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

_listeners: "tuple[weakref.WeakMethod[Callable[[Optimizer], None]], ...]" = ()


def _announce(optimizer: Optimizer, *_: object) -> None:
    for reference in _listeners:
        if listener := reference():
            listener(optimizer)


@cache
def _register() -> None:
    """Once and for good: another thread may be going through torch's hooks at any later time."""
    register_optimizer_step_pre_hook(_announce)


def listen(method: Callable[[Optimizer], None]) -> None:
    """Calls it before each step, ahead of the optimiser's own hooks, while its object lives."""
    global _listeners
    _register()
    _listeners = (*(one for one in _listeners if one()), weakref.WeakMethod(method))
