"""The target network θ⁻, with a cache of its values."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from tdlens.learning.fast.device import upload
from tdlens.learning.models import evaluate
from tdlens.learning.transitions import Transitions


class TargetNetwork:
    """θ⁻. Each state's values are computed at most once between refreshes, and only if sampled.

    A value's last bit depends on the batch that it was computed in. So only training may `fill`
    the cache, which makes it part of a checkpoint; probes read through `values`.
    """

    saved = ("network", "cache", "cached")

    def __init__(
        self,
        network: nn.Module,
        data: Transitions,
        outputs: int,
        decode: Callable[[Tensor], Tensor],
    ) -> None:
        self.network = copy.deepcopy(network).requires_grad_(False)
        self.data, self.device, self._decode = data, data.device, decode
        width = decode(torch.zeros((1, outputs), device=self.device)).shape[1]
        self.cache = torch.zeros((data.capacity, width), device=self.device)
        self.cached = np.full(data.capacity, -1)
        """The serial number of the state whose values each row holds."""

    def refresh(self, network: nn.Module) -> None:
        self.network.load_state_dict(network.state_dict())
        self.cached[:] = -1

    def fill(self, rows: np.ndarray) -> int:
        """Cache the values of these states. Returns how many had to be computed."""
        missing = np.unique(rows[self._missing(rows)])
        if len(missing):
            self.cache[upload(missing, self.device)] = self._compute(missing)
            self.cached[missing] = self.data.serial[missing]
        return len(missing)

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Q_θ⁻ [n, actions] of the states in `rows` [n], leaving the cache as it is."""
        values, missing = self.cache[upload(rows, self.device)].cpu().numpy(), self._missing(rows)
        if missing.any():
            values[missing] = self._compute(rows[missing]).cpu().numpy()
        return values

    def _missing(self, rows: np.ndarray) -> np.ndarray:
        return self.cached[rows] != self.data.serial[rows]

    def _compute(self, rows: np.ndarray) -> Tensor:
        return self._decode(evaluate(self.network, self.data, rows))
