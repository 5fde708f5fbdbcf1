"""How far Rainbow's atoms must reach. Its values cannot lie beyond them, whatever a game pays."""

from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

import numpy as np

from tdlens.envs.play import Environment, play
from tdlens.expert.settings import ATARI_LIMIT
from tdlens.learning.targets import lambda_returns
from tdlens.seeding import subseed

_RANDOM_STEPS = 2000
_HEADROOM = 4
"""How many times the best return of random play an expert may earn."""
_TOLERATED = 0.01
"""The share of the returns' total size that may lie beyond the atoms."""


class Played(NamedTuple):
    """An episode's rewards."""

    rewards: np.ndarray
    terminated: bool
    last_value: float = 0.0
    """Of its last state, if the time limit cut it."""


def random_play(env: Environment) -> list[Played]:
    """The same episodes for every seed, so that a game's experts have the same atoms."""
    episodes: list[Played] = []
    while left := _RANDOM_STEPS - sum(len(episode.rewards) for episode in episodes):
        episode = play(env, subseed(0, "random returns", len(episodes)), 1.0)
        steps = [step for step, _ in islice(episode, 1, 1 + left)]
        episodes.append(Played(np.array([step.reward for step in steps]), steps[-1].terminated))
    return episodes


def as_learnt(episodes: list[Played], clip: bool) -> list[Played]:
    return [one._replace(rewards=np.sign(one.rewards)) for one in episodes] if clip else episodes


def return_sizes(episodes: Iterable[Played], gamma: float) -> np.ndarray:
    """The absolute discounted return from each step."""
    returns = [
        lambda_returns(rewards, np.full(len(rewards), last_value), terminated, gamma, 1.0)
        for rewards, terminated, last_value in episodes
    ]
    return np.abs(np.concatenate(returns))


def cut_off(sizes: np.ndarray, limit: float) -> bool:
    """Whether atoms that end at `limit` miss more of these returns than a rare outlier."""
    return bool((sizes - limit).clip(min=0).sum() > _TOLERATED * sizes.sum())


def fitted_limit(episodes: list[Played], gamma: float) -> float:
    """From random play: room for a better player, but for no more than its rewards can sum to.

    Wider atoms would be coarser. The room is at least what Atari's ±10 give a reward of 1.
    """
    if not (largest := max(np.abs(one.rewards).max() for one in episodes)):
        return ATARI_LIMIT
    most = np.inf
    if gamma < 1:
        most = largest / (1 - gamma)
        # Targets bootstrap past a time limit, as if the episode went on paying.
        episodes = [one._replace(last_value=one.rewards.mean() / (1 - gamma)) for one in episodes]
    on_the_way = max(np.abs(one.rewards[:-1]).max(initial=0) for one in episodes)
    room = max(_HEADROOM * return_sizes(episodes, gamma).max(), ATARI_LIMIT * on_the_way)
    return float(f"{min(room, most):.3g}")
