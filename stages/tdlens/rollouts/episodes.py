"""Recording an expert's episodes: one at a time, or several side by side."""

from collections.abc import Callable, Iterator
from itertools import count

import numpy as np
import torch

from tdlens.envs.play import Environment, Step, Values, play
from tdlens.expert.network import RainbowNetwork
from tdlens.expert.policy import finite_values
from tdlens.learning.fast.device import upload
from tdlens.store.rollouts import Episode

_FIRST_GUESS = 500
"""An episode's steps, until one has ended. A wrong guess wastes time, and changes no result."""
_REVIEW = 20
"""Rounds between looks at which episodes are still wanted."""


def record_episode(env: Environment, policy: Values, seed: int, epsilon: float) -> Episode:
    """One whole episode, with the policy's values in every state."""
    played = [(step, policy(stack)) for step, stack in play(env, seed, epsilon, policy)]
    return _episode(played, seed)


def _episode(played: list[tuple[Step, np.ndarray]], seed: int) -> Episode:
    steps, values = zip(*played, strict=True)
    return Episode(
        frames=np.stack([step.frame for step in steps]),
        ram=np.stack([step.ram for step in steps]),
        expert_q=np.stack(values),
        actions=np.array([step.action for step in steps[1:]]),
        rewards=np.array([step.reward for step in steps[1:]]),
        terminated=steps[-1].terminated,
        seed=seed,
    )


class _Playing:
    def __init__(self, env: Environment, seed: int, epsilon: float) -> None:
        self.seed = seed
        self.played: list[tuple[Step, np.ndarray]] = []
        self.steps = play(env, seed, epsilon, lambda _: self.played[-1][1])


class SideBySide:
    """Plays episodes 0, 1, 2… until the first so many hold `steps`, with one forward pass a round.

    A value's last bit depends on the batch's size and on its place there. So the batch keeps its
    size, and episode i always has place i modulo that size. An episode is then the same whichever
    others are played beside it, as a resumed job needs.
    """

    def __init__(
        self,
        envs: list[Environment],
        network: RainbowNetwork,
        seed_of: Callable[[int], int],
        epsilon: float,
        steps: int,
    ) -> None:
        self.envs, self.network = envs, network.eval()
        self.seed_of, self.epsilon, self.steps = seed_of, epsilon, steps
        self.lengths: dict[int, int] = {}
        """Of the episodes that have ended, in this attempt or an earlier one."""
        self.settled = self._front = 0
        """The steps of the episodes before `_front`, the first that has not ended."""
        self._playing: dict[int, _Playing] = {}
        cut = network.cut
        cells, pixels = cut.shape
        self._states = np.zeros((len(envs), cells, cut.history, pixels), cut.dtype)

    def __iter__(self) -> Iterator[tuple[int, Episode]]:
        """Each episode as it ends, with its number. A few may turn out not to be needed."""
        while self._review():
            for _ in range(_REVIEW):
                if ended := self._round():
                    yield from ended
                    break

    def _review(self) -> bool:
        """Drop the episodes that cannot be needed, and start those that probably will be."""
        while self._front in self.lengths:
            self.settled += self.lengths[self._front]
            self._front += 1
        typical = self.settled / self._front if self._front else _FIRST_GUESS
        least = likely = float(self.settled)
        free, before, self._playing = set(range(len(self.envs))), self._playing, {}
        for number in count(self._front):
            if least >= self.steps or (not before and (likely >= self.steps or not free)):
                break
            lane, playing = number % len(self.envs), before.pop(number, None)
            if number in self.lengths:
                least, likely = least + self.lengths[number], likely + self.lengths[number]
                continue
            if playing is None and lane in free and likely < self.steps:
                playing = _Playing(self.envs[lane], self.seed_of(number), self.epsilon)
                self._states[lane] = 0
            free.discard(lane)
            so_far = max(0, len(playing.played) - 1) if playing else 0
            least, likely = least + so_far, likely + max(so_far, typical)
            if playing:
                self._playing[number] = playing
        return bool(self._playing)

    def _round(self) -> list[tuple[int, Episode]]:
        """One step of each episode. Returns those that it ends."""
        steps = {number: next(playing.steps)[0] for number, playing in self._playing.items()}
        lanes = [number % len(self.envs) for number in steps]
        self._states[:, :, :-1] = self._states[:, :, 1:]
        self._states[lanes, :, -1] = self.network.cut(np.stack([s.frame for s in steps.values()]))
        states = upload(self._states.astype(np.float32), self.network.support.device)
        with torch.no_grad():
            values = finite_values(self.network, states.flatten(2))[lanes]
        ended = []
        for (number, step), own in zip(steps.items(), values, strict=True):
            self._playing[number].played.append((step, own))
            if step.over:
                playing = self._playing.pop(number)
                ended.append((number, _episode(playing.played, playing.seed)))
                self.lengths[number] = len(playing.played) - 1
        return ended
