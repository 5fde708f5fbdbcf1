"""The frozen network θ⁻, with a cache of its values."""

import copy

import numpy as np
from torch import nn

from tdlens.learning.networks import evaluate
from tdlens.learning.transitions import Transitions


class Frozen:
    """θ⁻. Each state's values are computed at most once between refreshes, and only if sampled.

    A value's last bit depends on the batch that it was computed in. So only training may `fill`
    the cache, which makes it part of a checkpoint; probes read through `values`.
    """

    saved = ("network", "cache", "cached")

    def __init__(self, network: nn.Module, data: Transitions, outputs: int) -> None:
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.data = data
        self.cache = np.zeros((data.capacity, outputs), np.float32)
        self.cached = np.full(data.capacity, -1)
        """The serial number of the state whose values each row holds."""

    def refresh(self, network: nn.Module) -> None:
        self.network.load_state_dict(network.state_dict())
        self.cached[:] = -1

    def fill(self, rows: np.ndarray) -> None:
        missing = np.unique(rows[self._missing(rows)])
        if len(missing):
            self.cache[missing] = self._compute(missing)
            self.cached[missing] = self.data.serial[missing]

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Q_θ⁻ [n, outputs] of the states in `rows` [n], leaving the cache as it is."""
        values, missing = self.cache[rows], self._missing(rows)
        if missing.any():
            values[missing] = self._compute(rows[missing])
        return values

    def _missing(self, rows: np.ndarray) -> np.ndarray:
        return self.cached[rows] != self.data.serial[rows]

    def _compute(self, rows: np.ndarray) -> np.ndarray:
        return evaluate(self.network, self.data.frames, self.data.stacks[rows]).cpu().numpy()
