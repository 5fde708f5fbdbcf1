"""A user's arrays of transitions, seen as the probes see data. Nothing is copied."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from tdlens.errors import UserError
from tdlens.learning.frames import Frames
from tdlens.learning.settings import Learning
from tdlens.learning.targets import monte_carlo
from tdlens.learning.transitions import Transitions

Array = np.ndarray | Tensor


@dataclass(frozen=True, eq=False)
class Episodes:
    """Transitions in the order of time, as arrays [steps, …] or [steps, environments, …].

    They are read at every update, so they may be a replay buffer that your loop goes on filling.
    `next_states` must hold an episode's last state, not the next episode's first.
    """

    states: Array
    actions: Array
    rewards: Array
    next_states: Array
    terminated: Array
    truncated: Array

    def __post_init__(self) -> None:
        for name, array in vars(self).items():
            if not isinstance(array, Array):
                raise UserError(
                    f"`{name}` must be an array or a tensor, not {type(array).__name__}."
                )
        steps = tuple(self.rewards.shape)
        if len(steps) not in (1, 2) or 0 in steps:
            raise UserError(
                f"`rewards` must be [steps] or [steps, environments], not {list(steps)}."
            )
        whole = (*steps, *self.states.shape[len(steps) :])
        for name, array in vars(self).items():
            if tuple(array.shape) != (wanted := whole if name.endswith("states") else steps):
                raise UserError(f"`{name}` must be {list(wanted)}, not {list(array.shape)}.")


def on_host(array: Any) -> np.ndarray:
    return array.detach().cpu().numpy() if isinstance(array, Tensor) else np.asarray(array)


class _States(Frames):
    """Rows below `capacity` are `states`; the rest are `next_states`."""

    def __init__(
        self,
        fetch: Callable[[np.ndarray], Tensor],
        prepare: Callable[[Tensor], Tensor],
        device: torch.device,
    ) -> None:
        self._fetch, self._prepare, self.device = fetch, prepare, device

    def inputs(self, stacks: Tensor | np.ndarray) -> Tensor:
        return self._prepare(self._fetch(on_host(stacks)[:, 0]).to(self.device))

    def subset(self, stacks: np.ndarray) -> tuple[Self, np.ndarray]:
        held = self._fetch(stacks[:, 0])
        copy = type(self)(lambda rows: held[rows], self._prepare, self.device)
        return copy, np.arange(len(stacks))[:, None]


class Live(Transitions):
    """Row `step × environments + environment` is that transition."""

    def __init__(
        self, episodes: Episodes, prepare: Callable[[Tensor], Tensor], device: torch.device
    ) -> None:
        self.source, self.slots = episodes, len(episodes.rewards)
        self.streams = episodes.rewards.shape[1] if episodes.rewards.ndim > 1 else 1
        self.capacity = rows = self.slots * self.streams
        self.frames = _States(self._states, prepare, device)
        self.stacks = np.arange(2 * rows)[:, None]
        self.serial, self.episode, self.position = np.full((3, rows), -1)
        self.usable = np.zeros(rows, bool)
        self.written = 0

    def take(self, array: Array, rows: np.ndarray) -> Array:
        return array[np.divmod(rows, self.streams) if self.source.rewards.ndim > 1 else rows]

    def read(self, name: str, rows: np.ndarray) -> np.ndarray:
        return on_host(self.take(getattr(self.source, name), rows))

    def _states(self, rows: np.ndarray) -> Tensor:
        later = rows >= self.capacity
        states = torch.as_tensor(self.take(self.source.states, rows % self.capacity))
        if later.any():
            following = self.take(self.source.next_states, rows[later] - self.capacity)
            states[torch.from_numpy(later)] = torch.as_tensor(following).to(states)
        return states

    def advance(self, written: int) -> None:
        """`written` steps have been stored so far; step n lies in slot n % slots."""
        if written < self.written:
            raise UserError(
                f"`written` fell from {self.written} to {written}. It counts every step ever "
                "stored, not the buffer's position."
            )
        steps = np.arange(max(self.written, written - self.slots), written)
        for array, value in ((self.serial, steps[:, None]), (self.usable, True)):
            array.reshape(self.slots, self.streams)[steps % self.slots] = value
        self.position, self.written = self.serial, written

    def survey(self) -> None:
        """Number the episodes. It reads every end flag, so only probed updates call it."""
        steps = np.arange(max(0, self.written - self.slots), self.written)
        rows = (steps % self.slots)[:, None] * self.streams + np.arange(self.streams)
        over = np.logical_or(self.read("terminated", rows), self.read("truncated", rows))
        self.episode[rows] = (over.cumsum(axis=0) - over) * self.streams + np.arange(self.streams)

    def after(self, rows: np.ndarray | int, steps: np.ndarray | int = 1) -> np.ndarray:
        return np.add(rows, self.capacity)

    def neighbours(self, rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        near = (rows[:, None] + offsets * self.streams) % self.capacity
        return near, self._in_step(rows[:, None], near, offsets)

    def returns(self, rows: np.ndarray, settings: Learning) -> np.ndarray:
        """Monte-Carlo returns; NaN in an episode that has not ended."""
        returns = np.full(self.capacity, np.nan)
        (held,) = np.nonzero(np.isin(self.episode, self.episode[rows]))
        held = held[np.lexsort((self.position[held], self.episode[held]))]
        for steps in np.split(held, np.flatnonzero(np.diff(self.episode[held])) + 1):
            terminated = bool(self.read("terminated", steps[-1:])[0])
            if terminated or self.read("truncated", steps[-1:])[0]:
                rewards = self.read("rewards", steps)
                returns[steps] = monte_carlo(rewards, terminated, settings.gamma, settings.mc_tail)
        return returns[rows]
