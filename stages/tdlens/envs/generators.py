"""Python's, NumPy's and torch's global generators, from which users' code may draw."""

import random
from typing import Any

import numpy as np
import torch

from tdlens import plugins
from tdlens.seeding import subseed
from tdlens.settings import Values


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

    def __init__(self, seed: int, purpose: str = "global generators") -> None:
        # An expert's generators start from the episode's seed itself.
        self._seed = seed = subseed(seed, purpose)
        self._inside: tuple[Any, ...] = (
            random.Random(seed).getstate(),
            np.random.RandomState(seed).get_state(),
            torch.Generator().manual_seed(seed).get_state(),
        )
        self._first: tuple[Any, ...] = self._inside

    def install(self) -> None:
        """For the rest of the process, or until another is installed; and on every GPU too."""
        torch.manual_seed(self._seed)
        _install(self._inside)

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


class SavedGenerators:
    """Python's and NumPy's, as a checkpoint keeps them. The learner saves torch's."""

    saved = ("states",)

    @property
    def states(self) -> list[Any]:
        python, (name, words, *rest), _ = _states()
        return [python, [name, words.tolist(), *rest]]

    @states.setter
    def states(self, states: list[Any]) -> None:
        (version, words, gauss), numpy = states
        _install(((version, tuple(words), gauss), tuple(numpy), torch.get_rng_state()))


def import_plugins(settings: Values) -> None:
    """A module may draw as it is imported. A game must come out the same for every seed."""
    of_game = {key: settings.get(key) for key in ("environment", "expert")}
    for seed, part in ((0, of_game), (settings.get("seed", 0), settings)):
        for path in plugins.named_in(part):
            with Generators(seed, f"import {plugins.parse(path)[0]}"):
                plugins.load(path)
