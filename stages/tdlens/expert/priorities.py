"""Proportional prioritised sampling (Schaul et al., 2016)."""

import math

import numpy as np


class Priorities:
    """Priorities in √n blocks of √n: two cumulative sums find a whole minibatch.

    Block totals are summed afresh when they change, so no rounding error builds up.
    """

    saved = ("blocks", "totals", "largest")

    def __init__(self, capacity: int) -> None:
        self.width = math.isqrt(capacity) + 1
        self.blocks = np.zeros((self.width, self.width))
        self.totals = np.zeros(self.width)
        self.largest = 1.0

    def set(self, rows: np.ndarray | list[int], priorities: np.ndarray | float) -> None:
        """Priorities with the exponent already applied; 0 takes a row out of the draw."""
        if len(rows):
            block, place = np.divmod(rows, self.width)
            self.blocks[block, place] = priorities
            self.totals[block] = self.blocks[block].sum(axis=1)
            self.largest = max(self.largest, float(np.max(priorities)))

    def find(self, masses: np.ndarray) -> np.ndarray:
        """The row at each point of the cumulative priority; never one of priority 0."""
        block, within = _search(np.cumsum(self.totals)[None], masses)
        place, _ = _search(np.cumsum(self.blocks[block], axis=1), within)
        return block * self.width + place

    def weights(self, rows: np.ndarray, beta: float) -> np.ndarray:
        """Importance weights, scaled so that the minibatch's largest is 1."""
        priorities = self.blocks.ravel()[rows]
        return (priorities.min() / priorities) ** beta

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        """One row from each of `size` equal slices of the total."""
        return self.find((np.arange(size) + rng.random(size)) * (self.totals.sum() / size))


def _search(cumulative: np.ndarray, masses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first entry of each row that exceeds its mass, and the mass left on reaching it."""
    masses = np.minimum(masses, np.nextafter(cumulative[:, -1], 0))
    passed = cumulative <= masses[:, None]
    return passed.sum(axis=1), masses - (cumulative * passed).max(axis=1)
