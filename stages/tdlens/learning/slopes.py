"""A loss's gradient by the network's outputs, from which `fast.chain` differentiates by hand."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from tdlens.learning.fast.device import chosen, placed
from tdlens.learning.objective import Objective


class Slopes(NamedTuple):
    losses: Tensor
    """[n]"""
    predictions: Tensor
    """[n]"""
    by_output: Tensor
    """[n, outputs], of the mean loss."""


def slopes_of(objective: Objective) -> Callable[[Tensor, Tensor, Tensor], Slopes]:
    """A function of outputs, columns and targets, as `objective.loss` is.

    δ², the usual loss, needs no autograd. That shortcut is taken only if it gives what autograd
    does on errors of all sizes, so the objective alone defines the loss.
    """
    sizes = torch.logspace(-3, 3, 8)
    targets = torch.cat([sizes, -sizes])
    columns = torch.arange(len(targets)) % objective.outputs
    outputs = targets.flip(0)[:, None] * torch.linspace(0.5, 2, objective.outputs)
    defined = partial(_by_autograd, objective)
    pairs = zip(
        defined(outputs, columns, targets), _of_squares(outputs, columns, targets), strict=True
    )
    return _of_squares if all(torch.allclose(*pair) for pair in pairs) else defined


def _by_autograd(objective: Objective, outputs: Tensor, columns: Tensor, targets: Tensor) -> Slopes:
    with torch.enable_grad():
        losses = objective.loss(leaf := outputs.detach().requires_grad_(), columns, targets)
        (by_output,) = torch.autograd.grad(losses.mean(), leaf)
    return Slopes(losses.detach(), objective.predictions(outputs, columns), by_output)


def _of_squares(outputs: Tensor, columns: Tensor, targets: Tensor) -> Slopes:
    predictions = chosen(outputs, columns)
    errors = predictions - targets
    slopes = errors * (2 / outputs.shape[0])
    return Slopes(errors.square(), predictions, placed(slopes, columns, outputs))
