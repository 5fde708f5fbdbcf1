"""Playing episodes: one after another for a learner, or one at a time for a score."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np

from tdlens.envs.settings import HISTORY
from tdlens.seeding import stream, subseed

Values = Callable[[np.ndarray], np.ndarray]
"""Maps a stack of frames [4, 84, 84], or of one grid or vector, to action values."""


class Environment(Protocol):
    """Gymnasium's two methods, with a frame of `shape` as observation and `info["ram"]`."""

    actions: int
    shape: tuple[int, ...]

    def reset(self, *, seed: int | None = None) -> tuple[np.ndarray, dict[str, Any]]: ...

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]: ...


class Step(NamedTuple):
    """An action and the state that it led to."""

    action: int
    reward: float
    frame: np.ndarray
    ram: np.ndarray
    terminated: bool
    over: bool


class Player:
    """A run of seeded episodes that can be checkpointed in the middle of one.

    ALE's saved state omits the sticky action, so a restore replays the episode's actions.
    """

    saved = ("episodes", "actions", "score")

    def __init__(self, env: Environment, seed: int) -> None:
        self.env, self.seed = env, seed
        self.episodes = 0
        self.actions: list[int] = []
        self.score = 0.0

    def begin(self) -> tuple[np.ndarray, np.ndarray]:
        """Start the next episode; returns its first frame and RAM."""
        self.episodes += 1
        self.actions, self.score = [], 0.0
        return self._reset()

    def step(self, action: int) -> Step:
        step = _step(self.env, action)
        self.actions.append(action)
        self.score += step.reward
        return step

    def restored(self) -> None:
        self._reset()
        for action in self.actions:
            self.env.step(action)

    def _reset(self) -> tuple[np.ndarray, np.ndarray]:
        frame, info = self.env.reset(seed=subseed(self.seed, "episode", self.episodes))
        return frame, info["ram"]


def _step(env: Environment, action: int) -> Step:
    frame, reward, terminated, truncated, info = env.step(action)
    return Step(action, reward, frame, info["ram"], terminated, terminated or truncated)


def play(
    env: Environment, seed: int, epsilon: float, values: Values | None = None
) -> Iterator[tuple[Step, np.ndarray]]:
    """One ε-greedy episode, random without `values`: each step with the stack that it led to.

    The first step is the reset, with action −1.
    """
    rng = stream(seed, "exploration")
    frame, info = env.reset(seed=seed)
    step = Step(-1, 0.0, frame, info["ram"], terminated=False, over=False)
    stack = np.zeros((HISTORY if frame.ndim == 2 else 1, *frame.shape), frame.dtype)
    while True:
        stack = np.concatenate([stack[1:], step.frame[None]])
        yield step, stack
        if step.over:
            return
        if values is None or rng.random() < epsilon:
            action = int(rng.integers(env.actions))
        else:
            action = int(values(stack).argmax())
        step = _step(env, action)


def score(env: Environment, seed: int, epsilon: float, values: Values | None = None) -> float:
    """The raw return of one episode."""
    return sum(step.reward for step, _ in play(env, seed, epsilon, values))
