"""Which of the samples since the last step make up an update's minibatch."""

from collections import deque

import numpy as np

MOST = 64


class Samples:
    """The last alone, until the gradient shows that the loop accumulates over several."""

    def __init__(self) -> None:
        self.pending: deque[np.ndarray] = deque(maxlen=MOST)
        self._count = 1

    def rows(self, count: int = 0) -> np.ndarray:
        """Of the minibatch, or of the last `count` samples."""
        if (count := count or self._count) == 1:
            return self.pending[-1]
        return np.concatenate(list(self.pending)[-count:])

    def other_counts(self) -> list[int]:
        used = min(self._count, len(self.pending))
        return [count for count in range(len(self.pending), 0, -1) if count != used]

    def settle_on(self, count: int) -> None:
        """A loop that sums all of several samples is taken to do so however many there are."""
        self._count = MOST if count == len(self.pending) > 1 else count
