"""Interference (Bengio et al., 2020): the product of two transitions' gradients."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from tdlens.errors import UserError
from tdlens.learning.models import precise
from tdlens.learning.optimizers import trainable
from tdlens.learning.protocols import Model
from tdlens.probes.base import Periodic
from tdlens.probes.gradients import gradient_gram
from tdlens.probes.settings import Probing
from tdlens.seeding import stream

PerSample = Callable[[Tensor], Tensor]
"""Maps outputs [n, outputs] to the n numbers that are differentiated."""


def _gradient(network: nn.Module, total: Tensor, keep: bool = False) -> Tensor:
    weights = trainable(network.parameters())
    parts = torch.autograd.grad(total, weights, retain_graph=keep, materialize_grads=True)
    return precise(torch.cat([part.to_dense().flatten() for part in parts]))


def _pair_mean(whole: Tensor, diagonal: Tensor | int, count: int) -> float:
    return float(whole - diagonal) / (count * (count - 1)) if count > 1 else float("nan")


def plain_means(network: nn.Module, inputs: Tensor, each: PerSample) -> tuple[float, float]:
    """The mean product and the mean cosine over all pairs, from one gradient after another.

    A gradient of zero has no direction, and is left out of the cosine.
    """
    values = each(network(inputs))
    total = directions = squares = precise(values.new_zeros(()))
    moving = 0
    for value in values:
        gradient = _gradient(network, value, keep=True)
        total, squares = total + gradient, squares + gradient.square().sum()
        if (norm := gradient.norm()) > 0:
            directions, moving = directions + gradient / norm, moving + 1
    return (
        _pair_mean(total.square().sum(), squares, len(values)),
        _pair_mean(directions.square().sum(), moving, moving),
    )


def checked_gram(network: nn.Module, inputs: Tensor, each: PerSample) -> Tensor | None:
    """`gradient_gram`, which works layer by layer, where the network allows it.

    That misses a weight which is used outside its own layer. So it counts only if its products add
    up to the squared length of the summed gradient.
    """
    with contextlib.suppress(UserError, RuntimeError, TypeError, AttributeError, IndexError):
        gram = gradient_gram(network, inputs, each)
        whole = _gradient(network, each(network(inputs)).sum()).square().sum()
        if abs(gram.sum() - whole) <= 1e-3 * (whole + gram.trace()):
            return gram
    return None


def pair_means(network: nn.Module, inputs: Tensor, each: PerSample) -> tuple[float, float]:
    """`plain_means`, faster."""
    if (gram := checked_gram(network, inputs, each)) is None:
        return plain_means(network, inputs, each)
    norms = gram.diag().sqrt()
    scale, moving = torch.where(norms > 0, 1 / norms, 0), int((norms > 0).sum())
    return (
        _pair_mean(gram.sum(), gram.trace(), len(gram)),
        _pair_mean(scale @ gram @ scale, moving, moving),
    )


class Interference(Periodic):
    """Over all pairs of some transitions, for the run's loss and for its prediction.

    The rows are the first that exist in one fixed order. A loss needs its present target, so in a
    replay buffer a row's transition gives way to the one that overwrites it.
    """

    trace = "interference"

    @staticmethod
    def wanted(model: Model, settings: Probing) -> bool:
        return settings.interference_probes > 0

    def count(self) -> int:
        return self.settings.interference_probes

    def measure(self, update: int) -> list[dict[str, Any]]:
        order = stream(self.seed, "interference").permutation(self.data.capacity)
        rows = order[self.objective.trainable()[order]][: self.settings.interference_samples]
        if len(rows) < 2:
            return []
        columns = torch.as_tensor(self.objective.columns(rows), device=self.data.device)
        targets = np.asarray(self.objective.targets(rows))
        functions: dict[str, PerSample] = {
            "loss": partial(self.losses, rows=rows, targets=targets),
            "prediction": partial(self.objective.predictions, columns=columns),
        }
        if np.isnan(targets).all():
            del functions["loss"]
        inputs, pairs = self.data.inputs(rows), len(rows) * (len(rows) - 1) // 2
        return [
            {"of": name, "product": product, "cosine": cosine, "count": pairs}
            for name, each in functions.items()
            for product, cosine in [pair_means(self.learner.network, inputs, each)]
        ]

    def latest(self) -> dict[str, float]:
        for row in self.rows[-2:]:
            if row["of"] == "loss":
                return {"interference": row["product"], "interference_cosine": row["cosine"]}
        return {}
