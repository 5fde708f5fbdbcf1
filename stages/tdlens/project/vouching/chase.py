"""A small grid for the golden numbers, which must not need an extra."""

from typing import Any

import gymnasium
import numpy as np

from tdlens.envs.gridworld import MOVES

_SIDES = (4, 5)


class Chase(gymnasium.Env[np.ndarray, int]):
    """Walk to a coin for a reward of 1. One channel shows the walker, and one the coin."""

    def __init__(self) -> None:
        self.action_space = gymnasium.spaces.Discrete(len(MOVES))  # type: ignore[assignment]
        self.observation_space = gymnasium.spaces.Box(0, 1, (*_SIDES, 2), np.uint8)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, Any]:
        super().reset(seed=seed)
        self.walker, self.coin = self.np_random.integers(_SIDES, size=(2, 2))
        return self._grid(), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Any]:
        self.walker = (self.walker + MOVES[action]) % _SIDES
        won = bool((self.walker == self.coin).all())
        return self._grid(), float(won), won, False, {}

    def _grid(self) -> np.ndarray:
        grid = np.zeros((*_SIDES, 2), np.uint8)
        grid[(*self.walker, 0)] = grid[(*self.coin, 1)] = 1
        return grid
