"""Frames, cut once into the order in which a network's first layer reads them."""

import math
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from tdlens.envs.settings import HISTORY
from tdlens.errors import UserError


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
    grid = ()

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
    """A vector or a grid is a whole state, and one cell."""

    size: int
    grid: tuple[int, ...] = ()
    """A grid's height, width and channels."""
    history = 1
    dtype = np.dtype(np.float32)

    def __call__(self, frames: np.ndarray) -> np.ndarray:
        return frames.astype(self.dtype).reshape(len(frames), 1, -1)

    @property
    def shape(self) -> tuple[int, int]:
        return 1, self.size


CUTS = {"paper": Cut(84, 4), "nature": Cut(84, 4), "small": Cut(75, 5, block=5)}
"""A cell is the first convolution's stride. A block is the second's, if its windows tile."""


def cut_for(network: str, frame: tuple[int, ...]) -> Cut | Flat:
    """How a network reads frames of this shape."""
    if len(frame) == 3 and network in CUTS:
        raise UserError(
            f"The network `{network}` reads pictures, but this game's states are grids "
            f"{list(frame)}. Set `network: grid`."
        )
    if len(frame) == 3:
        return Flat(math.prod(frame), frame)
    if network == "grid":
        raise UserError(
            "The network `grid` reads grids, but this game's states are "
            f"{'vectors' if len(frame) == 1 else 'pictures'}. If its observations are [height, "
            "width, channels], give it `observations: grid` in `own_games`."
        )
    if len(frame) == 1 and network in CUTS:
        raise UserError(
            f"The network `{network}` reads pictures, but this game's states are vectors. "
            "Set `network: mlp`."
        )
    if len(frame) > 1 and network == "mlp":
        raise UserError("The network `mlp` reads vectors, but this game's states are pictures.")
    return Flat(*frame) if len(frame) == 1 else CUTS.get(network, Cut(frame[0], frame[0]))


def state_input(cut: Cut | Flat, stack: np.ndarray, device: torch.device) -> Tensor:
    """One raw stack [history, 84, 84] as a batch of one."""
    cells = np.ascontiguousarray(cut(stack).transpose(1, 0, 2))
    return torch.from_numpy(cells).to(device).view(1, len(cells), -1).float()
