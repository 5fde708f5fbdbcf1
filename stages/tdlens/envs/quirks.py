"""What is odd about a user's environment, from a few short episodes of it."""

from functools import cache

import gymnasium
import numpy as np

from tdlens import plugins
from tdlens.envs.games import OwnEnvironment
from tdlens.envs.generators import Generators
from tdlens.envs.settings import Game
from tdlens.seeding import stream

_STEPS = 10


def _episodes(env: OwnEnvironment, seeds: range) -> tuple[dict[int, list[object]], bool]:
    """The start of each seed's episode under random play; and whether one drew globally."""
    played: dict[int, list[object]] = {}
    drew = False
    for seed in seeds:
        seen = played[seed] = []
        seen.append(env.reset(seed=seed)[0].tobytes())
        for action in stream(seed, "exploration").integers(env.actions, size=_STEPS):
            frame, reward, terminated, truncated, _ = env.step(int(action))
            seen += [frame.tobytes(), np.float64(reward).tobytes(), terminated]
            if terminated or truncated:
                break
        used = (env.built_with, env.generators)
        drew |= any(isinstance(one, Generators) and one.drawn_from for one in used)
    return played, drew


def _repeats(env: OwnEnvironment, count: int) -> tuple[bool, bool]:
    """Whether episodes are the same in another order; and whether one drew globally."""
    first, drew = _episodes(env, range(count))
    return first == _episodes(env, range(count)[::-1])[0], drew


@cache
def differs_from_version1(game: Game) -> bool:
    """Whether results version 1 played it wrongly.

    That version kept an id's own time limit, greyed grids of codes, did not seed the global
    generators, and let `reset` leave state behind.
    """
    with plugins.blamed_on(f"The environment `{game.environment}`"):
        env = OwnEnvironment(game.model_copy(update={"remake": False}))
        spec = None if plugins.is_plugin(game.environment) else env.env.spec
        limit = gymnasium.spec(spec.id).max_episode_steps if spec else None
        lifted = game.has_own_limit and limit is not None and limit < game.max_steps
        if lifted or env.observe.kind == "grid":
            return True
        repeats, drew = _repeats(env, 40)
    return drew or not repeats


def cautions(env: OwnEnvironment) -> list[str]:
    found, game, spec = env.observe.cautions(), env.game, env.env.spec
    if game.has_own_limit and spec and (spec.max_episode_steps or np.inf) < game.max_steps:
        found.append(
            f"its own time limit of {spec.max_episode_steps} steps comes before `max_steps`. Pass "
            "`max_episode_steps` where you call `gymnasium.make`."
        )
    if not _repeats(env, 3 if game.remake else 40)[0]:
        found.append(
            "the same seed and actions give different episodes, so its results will not repeat. "
            + ("Draw from `self.np_random`." if game.remake else "Try `remake: true`.")
        )
    return found
