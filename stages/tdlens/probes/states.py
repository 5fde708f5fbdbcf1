"""The fixed states on which a network is compared with its earlier self."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

from tdlens.learning.protocols import EpisodeData, Inputs
from tdlens.seeding import stream

if TYPE_CHECKING:
    from torch import Tensor


class FixedStates:
    """Drawn once and copied, since a replay buffer goes on to overwrite its rows."""

    saved = ("frames", "index")

    def __init__(self, data: EpisodeData, count: int, seed: int) -> None:
        self._data, self._count, self._seed = data, count, seed
        self.frames, self.index = data.snapshot(np.zeros(0, np.int64))
        self.all_there_are = False

    @property
    def complete(self) -> bool:
        return len(self.index) >= self._count or (len(self.index) > 0 and self.all_there_are)

    def draw(self) -> None:
        """From the data that exists now, unless they are drawn already.

        A user's loop may begin with a handful of states, so there they are drawn until enough.
        """
        if not len(self.index) or ("loop" in self._data.extras and not self.complete):
            rows = stream(self._seed, "fixed states").permutation(np.flatnonzero(self._data.usable))
            self.frames, self.index = self._data.snapshot(rows[: self._count])
            self.all_there_are = bool(getattr(self._data, "full", False))

    def evaluate(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        from tdlens.learning.models import evaluate

        return evaluate(function, self.frames, self.index)

    def kept(self) -> tuple[np.ndarray, Inputs] | None:
        """For `Probe.kept_states`."""
        return (self.index, self.frames) if self.complete else None

    def restore(self, index: np.ndarray, frames: Inputs) -> None:
        self.index, self.frames, self.all_there_are = index, frames, True
