"""Frames held once, from which states are stacked."""

import numpy as np
import torch
from torch import Tensor
from typing_extensions import Self

from tdlens.learning.fast.device import upload

_SMALL_STATES_AT_ONCE = 256
"""Vectors and grids, of which many more fit in a CPU's cache than pictures."""


class Frames:
    """A store [frames, cells, pixels] from which states are stacked by index."""

    saved = ("store",)

    def __init__(self, store: Tensor) -> None:
        self.store = store
        self.device = store.device
        self.chunk = _SMALL_STATES_AT_ONCE if store.is_cpu and store.shape[1] == 1 else 0
        """For `input_chunks`."""
        self._cells = torch.arange(store.shape[1], device=store.device)[:, None]

    def inputs(self, stacks: Tensor | np.ndarray) -> Tensor:
        """Frame indices [B, history] to floats [B, cells, history × pixels], unscaled."""
        _, cells, pixels = self.store.shape
        stacks = upload(stacks, self.device) if isinstance(stacks, np.ndarray) else stacks
        if stacks.shape[1] == 1:
            return self.store.index_select(0, stacks[:, 0]).float()
        index = torch.add(self._cells, stacks[:, None, :], alpha=cells)
        rows = self.store.view(-1, pixels).index_select(0, index.view(-1))
        rows = rows.view(len(stacks), cells, -1)
        # NumPy widens bytes about three times as fast as PyTorch's CPU kernel.
        return torch.from_numpy(rows.numpy().astype(np.float32)) if rows.is_cpu else rows.float()

    def subset(self, stacks: np.ndarray) -> tuple[Self, np.ndarray]:
        """A copy of the frames that `stacks` names, and the same stacks in that copy."""
        kept, renumbered = np.unique(stacks, return_inverse=True)
        return type(self)(self.store[torch.as_tensor(kept, device=self.device)]), renumbered
