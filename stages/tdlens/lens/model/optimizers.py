"""A user's optimisers: how many steps they have made."""

from collections.abc import Sequence

from torch import Tensor, optim

from tdlens.errors import UserError
from tdlens.learning.step_sizes import held_by


def listed(given: optim.Optimizer | Sequence[optim.Optimizer]) -> list[optim.Optimizer]:
    optimizers = list(given) if isinstance(given, list | tuple) else [given]
    if not all(isinstance(optimizer, optim.Optimizer) for optimizer in optimizers):
        raise UserError("`optimizer` must be a `torch.optim.Optimizer`, or a list of them.")
    return optimizers  # type: ignore[return-value]


def replaced_by(
    new: optim.Optimizer, known: list[optim.Optimizer], weights: list[Tensor], head: list[Tensor]
) -> list[optim.Optimizer]:
    """Those whose head it trains, or all of whose `weights`. An actor's does neither."""
    own, replaced = held_by(new).keys() & weights, []
    for optimizer in known if own else ():
        its = held_by(optimizer).keys() & weights
        if its <= own or not its.isdisjoint(own.intersection(head)):
            replaced.append(optimizer)
    return replaced


def steps_made(optimizers: list[optim.Optimizer], weights: list[Tensor]) -> int | None:
    """By their own count, which a checkpoint keeps. None if they keep none, as SGD."""
    states = (optimizer.state.get(weight, {}) for optimizer in optimizers for weight in weights)
    return min((int(state["step"]) for state in states if "step" in state), default=None)
