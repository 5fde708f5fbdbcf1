"""Rare kinds of step. A wrong flag or a clipped reward shows only in a minibatch that holds one."""

from collections.abc import Callable
from functools import partial

import numpy as np

from tdlens.lens.data.episodes import on_host
from tdlens.lens.data.ring import Ring

_AGAIN = 4
"""A kind is checked anew once the run is so many times as long: early values may hide a mistake."""
_LARGER = 1.25
"""A reward is of a new kind if it is so many times the largest that was checked."""


class RareSteps:
    """`count` is always that of the updates since the Lens began."""

    def __init__(self, ring: Ring) -> None:
        self._ring, self._bound, self._larger_stored = ring, 0.0, False
        flags: list[Callable[[np.ndarray], np.ndarray]] = [ring.terminated]
        if ring.source.truncated is not None:
            flags.append(partial(ring.read, "truncated"))
        self._due_after = dict.fromkeys(flags, 0)

    def unchecked(self, count: int, rows: np.ndarray) -> bool:
        """Whether these rows hold a kind that is due."""
        for flag, due_after in self._due_after.items():
            if count > due_after and flag(rows).any():
                return True
        return self._larger_stored and self._any_larger(self._ring.read("rewards", rows))

    def note_checked(self, count: int, rows: np.ndarray) -> None:
        self._due_after |= {flag: _AGAIN * count for flag in self._due_after if flag(rows).any()}
        largest = float(np.abs(self._ring.read("rewards", rows)).max())
        self._bound = max(self._bound, _LARGER * largest)
        self._larger_stored = self._any_larger(on_host(self._ring.source.rewards))

    def _any_larger(self, rewards: np.ndarray) -> bool:
        return bool((np.abs(rewards) > self._bound).any())
