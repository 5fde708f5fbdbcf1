"""Cosines between single transitions' loss gradients, at the end of training."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap

from tdlens.errors import UserError
from tdlens.learning.models import precise
from tdlens.learning.optimizers import trainable
from tdlens.learning.protocols import Model
from tdlens.probes.base import Probe
from tdlens.probes.settings import Probing
from tdlens.seeding import stream

_PAIRS_AT_ONCE = 32
_BINS = 80


def gradient_gram(network: nn.Module, inputs: Tensor, losses: Callable[[Tensor], Tensor]) -> Tensor:
    """Inner products [n, n] of the gradients of each of n per-sample losses.

    A linear layer's gradient is the outer product δ·xᵀ, so its share is (δᵢ·δⱼ)(xᵢ·xⱼ + 1) and it
    is never formed. Those layers hold nearly all the weights; the rest are differentiated in full.
    """
    seen: list[tuple[nn.Module, Tensor, Tensor]] = []

    def keep(layer: nn.Module, arguments: tuple[Any, ...], output: Tensor) -> Tensor:
        seen.append((layer, arguments[0].detach(), output))
        return output.clone()

    trained = set(trainable(network.parameters()))
    layers = {layer: own for layer in network.modules() if (own := _own_weights(layer, trained))}
    hooks = [layer.register_forward_hook(keep) for layer in layers]
    try:
        total = losses(network(inputs)).sum()
    finally:
        for hook in hooks:
            hook.remove()
    shared = len(list(network.parameters())) < len(list(network.named_parameters("", True, False)))
    if shared or len({layer for layer, _, _ in seen}) < len(seen):
        raise UserError("Gradient cosines need a network that uses each weight once.")
    deltas = torch.autograd.grad(total, [output for _, _, output in seen])
    shares = [
        _share(layer, layers[layer], x, delta)
        for (layer, x, _), delta in zip(seen, deltas, strict=True)
    ]
    return precise(torch.stack(shares)).sum(dim=0)


def _own_weights(layer: nn.Module, trained: set[Tensor]) -> dict[str, Tensor]:
    return {name: w.detach() for name, w in layer.named_parameters(recurse=False) if w in trained}


def _share(layer: nn.Module, weights: dict[str, Tensor], inputs: Tensor, deltas: Tensor) -> Tensor:
    linear = type(layer) is nn.Linear or "computes_linear" in vars(type(layer))
    if linear and inputs.dim() == 2 and "weight" in weights:
        return (deltas @ deltas.T) * (inputs @ inputs.T + ("bias" in weights))

    def gradient(x: Tensor, delta: Tensor) -> Tensor:
        pull_back = vjp(lambda w: functional_call(layer, w, (x[None],)), weights)[1]
        return torch.cat([part.flatten() for part in pull_back(delta[None])[0].values()])

    gradients = vmap(gradient)(inputs, deltas)
    return gradients @ gradients.T


class GradientCosine(Probe):
    """By offset and over random pairs. A transition whose gradient is zero is left out."""

    @staticmethod
    def wanted(model: Model, settings: Probing) -> bool:
        return settings.gradient_pairs > 0

    @staticmethod
    def workload(settings: Probing, states: int) -> float:
        return 2 * settings.gradient_pairs + settings.gradient_centres * (2 * settings.window + 1)

    def traces(self) -> dict[str, pl.DataFrame]:
        rng = stream(self.seed, "gradients")
        scored = self.objective.trainable()
        if not len(rows := np.flatnonzero(scored)):
            return {}
        return {
            "cosine_by_offset": self._by_offset(
                rng.choice(rows, self.settings.gradient_centres), scored
            ),
            "cosine_pairs": self._over_pairs(rng, rows),
        }

    def _cosines(self, rows: np.ndarray) -> np.ndarray:
        losses = partial(self.losses, rows=rows, targets=self.objective.targets(rows))
        gram = gradient_gram(self.learner.network, self.data.inputs(rows), losses)
        norms = gram.diag().sqrt()
        return (gram / norms / norms[:, None]).clamp(-1, 1).cpu().numpy()

    def _by_offset(self, centres: np.ndarray, scored: np.ndarray) -> pl.DataFrame:
        window = self.settings.window
        offsets = np.arange(-window, window + 1)
        near, inside = self.data.neighbours(centres, offsets)
        inside &= scored[near]
        near = np.where(inside, near, centres[:, None])
        cosines = np.stack([self._cosines(rows)[window] for rows in near])
        counted = inside & np.isfinite(cosines)
        counts = counted.sum(axis=0)
        means = np.where(counted, cosines, 0).sum(axis=0) / np.maximum(counts, 1)
        return pl.DataFrame({"offset": offsets, "cosine": means, "count": counts}).filter(
            counts > 0
        )

    def _over_pairs(self, rng: np.random.Generator, rows: np.ndarray) -> pl.DataFrame:
        if len(rows) < 2:
            return pl.DataFrame()
        first = rng.integers(len(rows), size=self.settings.gradient_pairs)
        second = (first + rng.integers(1, len(rows), size=len(first))) % len(rows)
        pairs = rows[np.stack([first, second])]
        chunks = np.array_split(pairs, -(-len(first) // _PAIRS_AT_ONCE), axis=1)
        cosines = np.concatenate([self._cosines(c.ravel()).diagonal(c.shape[1]) for c in chunks])
        cosines = cosines[np.isfinite(cosines)]
        counts, edges = np.histogram(cosines, _BINS, (-1, 1))
        sums, _ = np.histogram(cosines, edges, weights=cosines)
        return pl.DataFrame({"low": edges[:-1], "high": edges[1:], "count": counts, "sum": sums})
