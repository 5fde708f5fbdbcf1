"""A loss's gradient by the network's outputs, from which `fast.chain` differentiates by hand."""

from typing import NamedTuple

import torch
from torch import Tensor

from tdlens.learning.objective import Scoring


class Slopes(NamedTuple):
    losses: Tensor
    """[n]"""
    predictions: Tensor
    """[n]"""
    by_output: Tensor
    """[n, outputs], of `weight` times each transition's loss."""


def slopes(
    objective: Scoring, outputs: Tensor, columns: Tensor, targets: Tensor, weight: float = 1
) -> Slopes:
    """For a built-in objective. δ², the usual loss, needs no autograd."""
    predictions = objective.predictions(outputs, columns)
    if objective.regression and objective.settings.loss == "squared":
        errors = predictions - targets
        taken = columns[:, None] == torch.arange(outputs.shape[1], device=outputs.device)
        by_output = torch.where(taken, errors[:, None] * (2 * weight), 0)
        return Slopes(errors.square(), predictions, by_output)
    with torch.enable_grad():
        losses = objective.loss(leaf := outputs.detach().requires_grad_(), columns, targets)
        (by_output,) = torch.autograd.grad(losses, leaf, torch.full_like(losses, weight))
    return Slopes(losses.detach(), predictions, by_output)
