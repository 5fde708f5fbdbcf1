"""The poster's deep linear model: Q = X·W_1 ⋯ W_N on the gridworld, by full-batch descent."""

from collections.abc import Iterator
from functools import reduce
from itertools import accumulate

import numpy as np

from tdlens.envs.gridworld import MOVES, Gridworld
from tdlens.runs.settings import Theory


def balanced_layers(width: int, settings: Theory, rng: np.random.Generator) -> list[np.ndarray]:
    """Scaled orthogonal matrices, so that W_jᵀW_j = W_{j+1}W_{j+1}ᵀ below the head."""
    shape = (settings.linear_layers, width, width)
    *hidden, head = settings.linear_scale * np.linalg.qr(rng.standard_normal(shape)).Q
    return [*hidden, head[:, : len(MOVES)].copy()]


def descend(layers: list[np.ndarray], second: np.ndarray, cross: np.ndarray, lr: float) -> None:
    """One step on ½·mean‖x·W_1 ⋯ W_N − y‖², given E[xᵀx] and E[xᵀy]."""
    *below, whole = accumulate(layers, np.matmul, initial=np.eye(len(second)))
    error = second @ whole - cross
    for layer, product in zip(layers[::-1], below[::-1], strict=True):
        gradient, error = product.T @ error, error @ layer.T
        layer -= lr * gradient


def feature_maps(
    env: Gridworld, settings: Theory, rng: np.random.Generator, bootstrap: bool
) -> Iterator[np.ndarray]:
    """W_1 ⋯ W_{N−1} at the start and after each iteration; the target is T·Q, or else Q*."""
    x, gamma = env.observations.astype(float), settings.theory_gamma
    layers, targets = balanced_layers(x.shape[1], settings, rng), env.optimal_q(gamma)
    second = x.T @ x / len(x)
    yield reduce(np.matmul, layers[:-1])
    for _ in range(settings.theory_iterations):
        if bootstrap:
            targets = env.backup((x @ reduce(np.matmul, layers)).max(axis=1), gamma)
        cross = x.T @ targets / len(x)
        for _ in range(settings.linear_steps):
            descend(layers, second, cross, settings.linear_lr)
        yield reduce(np.matmul, layers[:-1])
