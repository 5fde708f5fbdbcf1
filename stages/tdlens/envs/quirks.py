"""What is odd about a user's environment, from a few short episodes of it."""

import numpy as np

from tdlens.envs.games import OwnEnvironment
from tdlens.seeding import stream

_STEPS = 10


def episode_start(env: OwnEnvironment, seed: int) -> list[object]:
    """The first steps of a seed's episode, under random play."""
    seen: list[object] = [env.reset(seed=seed)[0].tobytes()]
    for action in stream(seed, "exploration").integers(env.actions, size=_STEPS):
        frame, reward, terminated, truncated, _ = env.step(int(action))
        seen += [frame.tobytes(), np.float64(reward).tobytes(), terminated]
        if terminated or truncated:
            break
    return seen


def repeats(env: OwnEnvironment, count: int) -> bool:
    """Whether so many episodes are the same in another order."""
    first = [episode_start(env, seed) for seed in range(count)]
    return all(episode_start(env, seed) == first[seed] for seed in reversed(range(count)))


def cautions(env: OwnEnvironment) -> list[str]:
    found, game, spec = env.observe.cautions(), env.game, env.env.spec
    if game.has_own_limit and spec and (spec.max_episode_steps or np.inf) < game.max_steps:
        found.append(
            f"its own time limit of {spec.max_episode_steps} steps comes before `max_steps`. Pass "
            "`max_episode_steps` where you call `gymnasium.make`."
        )
    if not repeats(env, 3 if game.remake else 40):
        found.append(
            "the same seed and actions give different episodes, so its results will not repeat. "
            + ("Draw from `self.np_random`." if game.remake else "Try `remake: true`.")
        )
    return found
