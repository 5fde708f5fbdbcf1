"""The fixed states on which a network is compared with its earlier self."""

from collections.abc import Callable

import numpy as np
from torch import Tensor

from tdlens.learning.models import evaluate
from tdlens.learning.protocols import EpisodeData
from tdlens.seeding import stream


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
        few = "loop" in self._data.extras and not self.complete
        if few or not len(self.index):
            rows = stream(self._seed, "fixed states").permutation(np.flatnonzero(self._data.usable))
            self.frames, self.index = self._data.snapshot(rows[: self._count])
            self.all_there_are = bool(getattr(self._data, "full", False))

    def evaluate(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        return evaluate(function, self.frames, self.index)
