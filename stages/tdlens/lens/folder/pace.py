"""When a Lens saves of its own accord."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

_SHARE = 0.01
"""Of the loop's time, for saving as it goes."""
_CHECKPOINT_SHARE, _GRACE_SECONDS = 0.05, 10
"""The most that saving may take in all, in a loop that makes checkpoints very often."""


class Pace:
    def __init__(self) -> None:
        self._began, self._spent, self._next_time = time.monotonic(), 0.0, 0.0
        self._failures, self._retry_at = 0, math.inf
        self._calls = 0

    def due(self) -> bool:
        """Asked after each update. A failed save is tried again after 1, 2, 4, … of them."""
        self._calls += 1
        return self._calls >= self._retry_at or time.monotonic() > self._next_time

    def allows_checkpoint(self) -> bool:
        return self._spent < _GRACE_SECONDS + _CHECKPOINT_SHARE * (time.monotonic() - self._began)

    @contextmanager
    def saving(self) -> Iterator[None]:
        start = time.monotonic()
        self._retry_at = self._calls + 2**self._failures
        self._failures += 1
        try:
            yield
            self._failures, self._retry_at = 0, math.inf
        finally:
            end = time.monotonic()
            self._spent += end - start
            self._next_time = end + (end - start) / _SHARE
