"""The gradient of the described loss beside the real one, for one minibatch.

Both are taken on the value head. That depends on every state, target and weight of the loss, while
an actor's loss or a penalty on the features leaves it alone.
"""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from tdlens.lens.model.isolation import torch_generators
from tdlens.lens.model.learner import LoopLearner
from tdlens.lens.model.scoring import LoopScoring
from tdlens.lens.update.gradient import RealGradient

_SINGLE, _TF32 = 2.0**-18, 2.0**-10
"""The relative error of a network's outputs. The first allows for sums in another order."""
_CLOSE, _CLOSE_DISTRIBUTION = 2e-4, 2e-3
"""Relative distances that count as none. Loops guard a logarithm with various small constants."""
_MOST_FREE = 256


def _length(vector: np.ndarray) -> float:
    return float(np.linalg.norm(vector))


def without(vectors: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """What is left of `vectors` [d] or [k, d] outside the span of `directions` [m, d]."""
    if not len(directions):
        return vectors
    return vectors - np.linalg.lstsq(directions.T, vectors.T, rcond=1e-6)[0].T @ directions


class Comparison:
    """Gradients are vectors in float64. Make it, and use it, just before the step."""

    def __init__(self, learner: LoopLearner, rows: np.ndarray, gradient: RealGradient) -> None:
        self.learner, self.rows, self._gradient = learner, rows, gradient
        self._head = learner.head()
        self._outputs = learner.network(learner.data.inputs(rows))
        self._used = self._numbers_in_use()
        self.real = self._vector([gradient.of(weight) for weight in self._head])
        self.carried = self._vector([gradient.carried.get(w, 0 * w) for w in self._head])

    def _numbers_in_use(self) -> np.ndarray:
        """One layer may give an actor's logits too, or other critics' values."""
        anything = (self._outputs * torch.randn_like(self._outputs)).sum()
        pulls = torch.autograd.grad(anything, self._head, retain_graph=True, materialize_grads=True)
        masks = []
        for slot, pull in zip(self.learner.network.layout.head, pulls, strict=True):
            moves = pull.to_dense().cpu().ne(0).numpy()
            axes = range(moves.ndim)
            if isinstance(slot.layer, nn.Linear | nn.modules.conv._ConvNd):
                inputs = axes[1:]
            else:
                inputs = axes[-2:-1]
            masks.append(np.broadcast_to(moves.any(tuple(inputs), keepdims=True), moves.shape))
        return np.concatenate([mask.ravel() for mask in masks])

    def _vector(self, parts: list[Tensor]) -> np.ndarray:
        flat = torch.cat([part.detach().to_dense().flatten() for part in parts])
        return flat.cpu().double().numpy()[self._used]

    def _pull(self, value: Tensor) -> np.ndarray:
        pulls = torch.autograd.grad(value, self._head, retain_graph=True, materialize_grads=True)
        return self._vector(list(pulls))

    def known(self, targets: np.ndarray) -> np.ndarray:
        """Which rows are transitions, and have a target."""
        values = self.learner.objective.target_values(targets)
        return self.learner.data.usable[self.rows] & ~np.isnan(values)

    def with_same_draws(self, objective: LoopScoring) -> np.ndarray:
        """`described`, for a variant of the loss. Each gets the same numbers from torch."""
        put_back = torch_generators(objective.data.device)
        gradient = self.described(objective.whole_targets(self.rows), objective)
        put_back()
        return gradient

    def described(self, targets: np.ndarray, objective: LoopScoring | None = None) -> np.ndarray:
        """The gradient of the mean loss, in which a row that is not `known` has a loss of 0."""
        objective = objective or self.learner.objective
        return self._through(self._forward(objective), targets, objective)

    def _forward(self, objective: LoopScoring) -> Tensor:
        return self.learner.network(objective.data.inputs(self.rows)).to(self._outputs.dtype)

    def _through(self, outputs: Tensor, targets: np.ndarray, objective: LoopScoring) -> np.ndarray:
        if not len(places := np.flatnonzero(self.known(targets))):
            return np.zeros_like(self.real)
        losses = objective.losses(outputs[places], self.rows[places], targets[places])
        return self._pull(losses.sum() / len(self.rows))

    def free(self, targets: np.ndarray) -> np.ndarray | None:
        """The directions [m, d] in which the loop's loss on the other rows may have pulled.

        None if they are so many that too little would be left to compare.
        """
        objective, (places,) = self.learner.objective, np.nonzero(~self.known(targets))
        if not len(places):
            return np.zeros((0, len(self.real)))
        columns = objective.columns(self.rows[places])
        numbers = objective.head.by_action(self._outputs)[places, columns].flatten()
        if len(numbers) > min(_MOST_FREE, len(self.real) // 2) or len(places) == len(self.rows):
            return None
        return np.stack([self._pull(number) for number in numbers])

    def rise(self) -> np.ndarray:
        """The direction in which all values rise, as they do under a larger γ."""
        return self._pull(self.learner.objective.values(self._outputs).sum())

    @cached_property
    def half_precision(self) -> torch.dtype | None:
        return self._gradient.half_precision()

    @cached_property
    def _precision(self) -> float:
        if self.half_precision:
            return torch.finfo(self.half_precision).eps
        return _TF32 if self.learner.rounds_products else _SINGLE

    def tolerance(self, targets: np.ndarray, described: np.ndarray) -> float:
        """How far rounding alone may move the gradient. Where errors are small, that is far."""
        objective, precision = self.learner.objective, self._precision
        outputs = self._forward(objective)
        largest = max(float(outputs.detach().abs().max()), np.nanmax(np.abs(targets)))
        alike = torch.full_like(outputs, precision * largest)
        nudges = 0, alike, alike * torch.randn_like(alike).sign()
        plain, *nudged = (self._through(outputs + nudge, targets, objective) for nudge in nudges)
        moved = sum(_length(gradient - plain) for gradient in nudged)
        close = _CLOSE_DISTRIBUTION if objective.head.shape else _CLOSE
        return max(close, 4 * precision) * _length(described) + moved

    def scale(self, described: np.ndarray, real: np.ndarray) -> float:
        """Of the factors between the two that leave the loss as described, the likeliest.

        A loop that masks rows out may divide by the number of all, or of the rest.
        """
        likely = _length(real) / _length(described) if described.any() and real.any() else 1.0
        scales = self._gradient.loss_scales(likely)
        scales += [scale / self.share for scale in scales]
        return min(scales, key=lambda scale: abs(math.log(scale / likely)))

    @property
    def share(self) -> float:
        """Of the rows, those that are transitions."""
        return float(self.learner.data.usable[self.rows].mean())

    def match(self, targets: np.ndarray, described: np.ndarray) -> float | None:
        """The scale at which the two gradients are the same, if there is one."""
        scale = self.scale(described, self.real)
        if _length(self.real / scale - described) <= _CLOSE * _length(described):
            return scale
        if not self.known(targets).any() or not np.isfinite(described).all():
            return None
        tolerance, free = self.tolerance(targets, described), self.free(targets)
        free = np.zeros((0, len(self.real))) if free is None else free
        for more in (free[:0], *self._penalties()):
            ours, real = without(np.stack([described, self.real]), np.vstack([free, more]))
            scale = self.scale(ours, real)
            if _length(real / scale - ours) <= tolerance:
                return scale
        return None

    def _penalties(self) -> Iterator[np.ndarray]:
        """The directions [1, d] of the usual penalties on weights, which are no transition's loss.

        They are L2, L1, each tensor's norm, and L2 towards the first weights, with or without bias.
        """
        if len(self.real) <= 4:
            return
        head = [weight.detach() for weight in self._head]
        moves = [
            now - first.to(now) for now, first in zip(head, self.learner.first_head, strict=True)
        ]
        units = [weight / weight.norm().clamp(min=1e-30) for weight in head]
        for parts in (head, [weight.sign() for weight in head], units, moves):
            yield self._vector(parts)[None]
            yield self._vector([part if part.dim() > 1 else 0 * part for part in parts])[None]
