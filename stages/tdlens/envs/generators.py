"""Global random generators of its own, for an environment that ignores the seed it is given."""

import random
from typing import Any

import numpy as np
import torch

from tdlens.seeding import subseed


def _states() -> tuple[Any, ...]:
    return random.getstate(), np.random.get_state(), torch.get_rng_state()  # noqa: NPY002


def _install(states: tuple[Any, ...]) -> None:
    random.setstate(states[0])
    np.random.set_state(states[1])  # noqa: NPY002
    torch.set_rng_state(states[2])


class Generators:
    """Inside `with`, Python's, NumPy's and torch's global generators go on from this seed.

    Outside, they are as they were. So an episode depends neither on what an expert or a network
    draws, nor on another episode that is played in its midst.
    """

    def __init__(self, seed: int) -> None:
        # An expert's generators start from the episode's seed itself.
        seed = subseed(seed, "global generators")
        self._inside: tuple[Any, ...] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
            torch.Generator().manual_seed(seed).get_state(),
        )
        self._first: tuple[Any, ...] = self._inside

    def __enter__(self) -> None:
        self._outside = _states()
        _install(self._inside)

    def __exit__(self, *error: object) -> None:
        self._inside = _states()
        _install(self._outside)

    @property
    def drawn_from(self) -> bool:
        (python, numpy, tensor), first = self._inside, self._first
        same = python == first[0] and tensor.equal(first[2]) and numpy[2] == first[1][2]
        return not (same and np.array_equal(numpy[1], first[1][1]))
