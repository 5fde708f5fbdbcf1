"""The networks that targets come from: θ⁻, with a cache of its values, and θ itself."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from tdlens.learning.fast.device import upload
from tdlens.learning.models import Network, evaluate
from tdlens.learning.transitions import Transitions


class OnlineNetwork:
    """θ as it is now, to look at."""

    def __init__(
        self, network: nn.Module, data: Transitions, decode: Callable[[Tensor], Tensor]
    ) -> None:
        self.network, self.data, self._decode = network, data, decode

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Q_θ [n, actions] of the states in `rows` [n]."""
        return self._decode(evaluate(self.network, self.data, rows)).cpu().numpy()


class TargetNetwork:
    """θ⁻. Each state's values are computed at most once between refreshes, and only if sampled.

    A value's last bit depends on the batch that it was computed in. So only training may `fill`
    the cache, which makes it part of a checkpoint; probes read through `values`.

    A plug-in may change `network` in any way. So with `watched`, the cache keeps a copy of the
    weights that filled it, and counts as empty once they differ.
    """

    saved = ("network", "cache", "cached", "filled_by")

    def __init__(
        self,
        network: nn.Module,
        data: Transitions,
        outputs: int,
        decode: Callable[[Tensor], Tensor],
        watched: bool = True,
    ) -> None:
        self.network = copy.deepcopy(network).requires_grad_(False)
        self._chain = (
            self.network.chain() if isinstance(self.network, Network) and not watched else None
        )
        self.data, self.device, self._decode = data, data.device, decode
        width = decode(torch.zeros((1, outputs), device=self.device)).shape[1]
        self.cache = torch.zeros((data.capacity, width), device=self.device)
        self.cached = np.full(data.capacity, -1)
        """The serial number of the state whose values each row holds."""
        self.filled_by = tuple(w.clone() for w in self._weights()) if watched else ()

    def _weights(self) -> list[Tensor]:
        return [*self.network.parameters(), *self.network.buffers()]

    @property
    def stale(self) -> bool:
        return bool(self.filled_by) and not all(map(torch.equal, self.filled_by, self._weights()))

    @torch.no_grad()
    def refresh(self, network: nn.Module, tau: float = 1.0) -> None:
        """θ⁻ ← (1 − τ)·θ⁻ + τ·θ. Buffers, such as batch statistics, are copied."""
        if tau == 1:
            self.network.load_state_dict(network.state_dict())
        else:
            for own, new in zip(self.network.parameters(), network.parameters(), strict=True):
                own.lerp_(new, tau)
            for buffer, other in zip(self.network.buffers(), network.buffers(), strict=True):
                buffer.copy_(other)
        self._empty()

    def _empty(self) -> None:
        self.cached[:] = -1
        if self.filled_by:
            self.filled_by = tuple(weight.detach().clone() for weight in self._weights())

    def fill(self, rows: np.ndarray) -> int:
        """Cache the values of these states. Returns how many had to be computed."""
        if self.stale:
            self._empty()
        missing = np.unique(rows[self._missing(rows)])
        if len(missing):
            self.cache[upload(missing, self.device)] = self._compute(missing)
            self.cached[missing] = self.data.serial[missing]
        return len(missing)

    def values(self, rows: np.ndarray) -> np.ndarray:
        """Q_θ⁻ [n, actions] of the states in `rows` [n], leaving the cache as it is."""
        values = self.cache[upload(rows, self.device)].cpu().numpy()
        missing = self._missing(rows) | self.stale
        if missing.any():
            values[missing] = self._compute(rows[missing]).cpu().numpy()
        return values

    def _missing(self, rows: np.ndarray) -> np.ndarray:
        return self.cached[rows] != self.data.serial[rows]

    def _compute(self, rows: np.ndarray) -> Tensor:
        values = self._chain.outputs if self._chain else self.network
        return self._decode(evaluate(values, self.data, rows))
