"""Frames held once, as uint8, already cut the way a network's first layer reads them."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
import torch
from torch import Tensor

from tdlens.atari.settings import HISTORY


@dataclass(frozen=True)
class Cut:
    """A square frame of `side` pixels, cut into cells of `cell`×`cell`.

    Cells come row by row within blocks of `block`×`block` cells, and so do the blocks.
    """

    side: int
    cell: int
    block: int = 1
    history = HISTORY
    dtype = np.dtype(np.uint8)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        """[n, height, width] to [n, cells, pixels of a cell]."""
        if frames.shape[1] != self.side:
            size = (self.side, self.side)
            frames = np.stack([cv2.resize(f, size, interpolation=cv2.INTER_AREA) for f in frames])
        axis = (self.side // (self.block * self.cell), self.block, self.cell)
        cut = frames.reshape(len(frames), *axis, *axis).transpose(0, 1, 4, 2, 5, 3, 6)
        return cut.reshape(len(frames), *self.shape)

    @property
    def shape(self) -> tuple[int, int]:
        return (self.side // self.cell) ** 2, self.cell**2


@dataclass(frozen=True)
class Flat:
    """A vector is a whole state, and one cell."""

    size: int
    history = 1
    dtype = np.dtype(np.float32)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        return frames.astype(self.dtype)[:, None]

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.size


class Frames:
    """A store [frames, cells, pixels] from which states are stacked by index."""

    saved = ("store",)

    def __init__(self, store: Tensor) -> None:
        self.store = store
        self.device = store.device
        self._cells = torch.arange(store.shape[1], device=store.device)[:, None]

    def inputs(self, stacks: Tensor | np.ndarray) -> Tensor:
        """Frame indices [B, history] to floats [B, cells, history × pixels], unscaled."""
        _, cells, pixels = self.store.shape
        stacks = torch.as_tensor(stacks, device=self.device)
        index = torch.add(self._cells, stacks[:, None, :], alpha=cells)
        rows = self.store.view(-1, pixels).index_select(0, index.view(-1))
        rows = rows.view(len(stacks), cells, -1)
        # NumPy widens bytes about three times as fast as PyTorch's CPU kernel.
        return torch.from_numpy(rows.numpy().astype(np.float32)) if rows.is_cpu else rows.float()

    def subset(self, stacks: np.ndarray) -> tuple[Self, np.ndarray]:
        """A copy of the frames that `stacks` names, and the same stacks in that copy."""
        kept, renumbered = np.unique(stacks, return_inverse=True)
        return type(self)(self.store[torch.as_tensor(kept, device=self.device)]), renumbered


def state_input(cut: Cut | Flat, stack: np.ndarray, device: torch.device) -> Tensor:
    """One raw stack [history, 84, 84] as a batch of one."""
    cells = np.ascontiguousarray(cut(stack).transpose(1, 0, 2))
    return torch.from_numpy(cells).to(device).view(1, len(cells), -1).float()
