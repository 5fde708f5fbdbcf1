"""Opening a game: Atari, or a user's Gymnasium environment made to look like it."""

import gymnasium
import numpy as np

from tdlens import plugins
from tdlens.envs.atari import Atari, Info
from tdlens.envs.observations import Observations, discrete
from tdlens.envs.play import Environment
from tdlens.envs.settings import Game
from tdlens.errors import UserError

_NO_RAM = np.zeros(0, np.uint8)


class OwnEnvironment:
    """`name` is a registered id or an import path. Episodes are cut after `max_steps`."""

    def __init__(self, name: str, max_steps: int) -> None:
        owner = f"The environment `{name}`"
        with plugins.blamed_on(owner):
            env = plugins.load(name)() if plugins.is_plugin(name) else gymnasium.make(name)
        if not isinstance(env, gymnasium.Env):
            raise UserError(f"{owner} must be a `gymnasium.Env`, not a {type(env).__name__}.")
        self.env = gymnasium.wrappers.TimeLimit(env, max_steps)
        self._observe = Observations(env.observation_space, owner)
        moves = discrete(env.action_space, owner)
        self.actions, self._first, self.shape = int(moves.n), int(moves.start), self._observe.shape

    def reset(self, *, seed: int | None = None) -> tuple[np.ndarray, Info]:
        return self._observe(self.env.reset(seed=seed)[0]), {"ram": _NO_RAM}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, Info]:
        seen, reward, terminated, truncated, _ = self.env.step(self._first + action)
        over = bool(terminated), bool(truncated and not terminated)
        return self._observe(seen), float(reward), *over, {"ram": _NO_RAM}


def open_game(game: Game) -> Environment:
    if game.environment:
        return OwnEnvironment(game.environment, game.max_steps)
    return Atari(game.game, game)
