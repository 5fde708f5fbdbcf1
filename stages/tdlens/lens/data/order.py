"""Whether arrays with one axis of steps really hold several environments in turn."""

import numpy as np

from tdlens.lens.data.ring import Ring


def interleaved(ring: Ring) -> int:
    """How many environments seem to take turns, or 0.

    Without next states, only this shows it: a state is far nearer to the one so many rows on.
    """
    count = min(ring.written, ring.slots, 512)
    if ring.source.next_states is not None or ring.streams > 1 or count < 64:
        return 0
    states = ring.read("states", np.arange(count)).reshape(count, -1)
    states = states[:, :: states.shape[1] // 256 + 1].astype(np.float64)
    lags = range(1, count // 4 + 1)
    distance = {lag: np.median(np.abs(states[lag:] - states[:-lag]).sum(axis=1)) for lag in lags}
    for lag in range(2, count // 8 + 1):
        nearest = distance[lag] < 0.6 * min(distance[shorter] for shorter in range(1, lag))
        # A state that merely cycles is as near after two turns as after one.
        if nearest and 0 < distance[lag] < 0.85 * distance[2 * lag]:
            return lag
    return 0
