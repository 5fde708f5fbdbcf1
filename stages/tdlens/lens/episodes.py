"""A user's arrays of transitions, seen as the probes see data. Nothing is copied."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdlens.errors import UserError
from tdlens.learning.protocols import in_step
from tdlens.learning.settings import Learning
from tdlens.learning.targets import monte_carlo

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


@dataclass(frozen=True)
class _Column:
    """Reads like an array, but from the user's arrays at the moment of asking."""

    read: Callable[[np.ndarray], np.ndarray]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.read(np.asarray(rows))


@dataclass(frozen=True)
class _Snapshot:
    states: Tensor
    prepare: Callable[[Tensor], Tensor]
    device: torch.device

    def inputs(self, index: np.ndarray) -> Tensor:
        return self.prepare(self.states[index].to(self.device))


class LoopData:
    """`EpisodeData` in which row `step × environments + environment` is that transition.

    A row plus `capacity` is the state that it leads to, and has only its `inputs`.
    """

    def __init__(
        self,
        episodes: Episodes,
        settings: Learning,
        prepare: Callable[[Tensor], Tensor],
        device: torch.device,
    ) -> None:
        self.source, self.slots = episodes, len(episodes.rewards)
        self._settings, self._prepare, self.device = settings, prepare, device
        self.streams = episodes.rewards.shape[1] if episodes.rewards.ndim > 1 else 1
        self.capacity = rows = self.slots * self.streams
        self.position = self.serial = np.full(rows, -1)
        self.usable, self.ram = np.zeros(rows, bool), np.zeros((rows, 0), np.uint8)
        self.extras: dict[str, Any] = {}
        self.action = _Column(partial(self._read, "actions"))
        self.reward = _Column(partial(self._read, "rewards"))
        self.discount = _Column(lambda r: np.where(self._read("terminated", r), 0, settings.gamma))
        self.episode = _Column(lambda rows: self._episodes[rows])
        self.mc_return = _Column(self._returns)
        self.written = 0

    def has(self, need: str) -> bool:
        return False

    def index(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Where rows lie in the user's arrays."""
        return np.divmod(rows, self.streams)[: self.source.rewards.ndim]

    def _read(self, name: str, rows: np.ndarray) -> np.ndarray:
        return on_host(getattr(self.source, name)[self.index(rows)])

    def _states(self, rows: np.ndarray) -> Tensor:
        states = torch.as_tensor(self.source.states[self.index(rows % self.capacity)])
        if (later := rows >= self.capacity).any():
            following = self.source.next_states[self.index(rows[later] - self.capacity)]
            states[torch.from_numpy(later)] = torch.as_tensor(following).to(states)
        return states

    def inputs(self, rows: np.ndarray) -> Tensor:
        return self._prepare(self._states(rows).to(self.device))

    def snapshot(self, rows: np.ndarray) -> tuple[_Snapshot, np.ndarray]:
        return _Snapshot(self._states(rows), self._prepare, self.device), np.arange(len(rows))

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
        self.written = written
        vars(self).pop("_episodes", None)

    @cached_property
    def _episodes(self) -> np.ndarray:
        """Each row's episode. This reads every end flag, so it waits until a probe asks."""
        steps = np.arange(max(0, self.written - self.slots), self.written)
        rows = (steps % self.slots)[:, None] * self.streams + np.arange(self.streams)
        over = np.logical_or(self._read("terminated", rows), self._read("truncated", rows))
        episodes = np.full(self.capacity, -1)
        episodes[rows] = (over.cumsum(axis=0) - over) * self.streams + np.arange(self.streams)
        return episodes

    def after(self, rows: np.ndarray, steps: Any = 1) -> np.ndarray:
        last = (rows + (steps - 1) * self.streams) % self.capacity
        return np.where(np.equal(steps, 0), rows, last + self.capacity)

    def neighbours(self, rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        near = (rows[:, None] + offsets * self.streams) % self.capacity
        return near, in_step(self, rows, near, offsets)

    def _returns(self, rows: np.ndarray) -> np.ndarray:
        """Monte-Carlo returns; NaN in an episode that has not ended."""
        returns, episodes = np.full(self.capacity, np.nan), self._episodes
        gamma, tail = self._settings.gamma, self._settings.mc_tail
        (held,) = np.nonzero(np.isin(episodes, episodes[rows]))
        held = held[np.lexsort((self.position[held], episodes[held]))]
        for steps in np.split(held, np.flatnonzero(np.diff(episodes[held])) + 1):
            terminated = bool(self._read("terminated", steps[-1:])[0])
            if terminated or self._read("truncated", steps[-1:])[0]:
                returns[steps] = monte_carlo(self.reward[steps], terminated, gamma, tail)
        return returns[rows]
