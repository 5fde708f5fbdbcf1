"""A user's transitions, seen as the probes see data. Nothing is copied."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdlens.learning.protocols import in_step
from tdlens.lens.data.ring import Ring

_NUMBERS_IN_A_CHUNK = 2**15


@dataclass(frozen=True)
class Column:
    """Reads like an array, but from the user's arrays at the moment of asking."""

    read: Callable[[np.ndarray], np.ndarray]

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.read(np.asarray(rows))


@dataclass(frozen=True)
class Copied:
    """Stored states, and for a critic their actions, that outlive overwriting."""

    parts: list[Tensor]
    data: "LoopData"

    @property
    def device(self) -> torch.device:
        return self.data.device

    @property
    def chunk(self) -> int:
        return self.data.chunk

    def inputs(self, index: np.ndarray) -> Tensor:
        return self.data.prepared([part[index] for part in self.parts])


class LoopData:
    """`GrowingData` in which a row plus `capacity` is the state that the row leads to.

    Inputs are states or, for a critic Q(s, a), a tuple of states and actions.
    """

    def __init__(
        self,
        ring: Ring,
        gamma: float,
        prepare: Callable[[Tensor], Tensor] | None,
        weight: Tensor,
        with_actions: bool,
    ) -> None:
        self.ring, self.prepare, self.with_actions = ring, prepare, with_actions
        self.device, self.dtype = weight.device, weight.dtype
        self.capacity, self.usable = ring.capacity, ring.usable
        self.position = self.serial = ring.serial
        self.ram = np.zeros((self.capacity, 0), np.uint8)
        self.extras: dict[str, Any] = {"loop": True}
        self.action = Column(self._actions)
        self.reward = Column(partial(ring.read, "rewards"))
        self.discount = Column(lambda rows: np.where(ring.terminated(rows), 0, gamma))
        self.episode, self.mc_return = Column(ring.episode), Column(ring.returns)
        small = _NUMBERS_IN_A_CHUNK * ring.capacity // math.prod(ring.source.states.shape)
        self.chunk = min(1024, small) if small > 64 and self.device.type == "cpu" else 0
        """States in one forward pass, where they are so small that its overhead would dominate."""

    @property
    def full(self) -> bool:
        return self.ring.full

    @property
    def streams(self) -> int:
        return self.ring.streams

    @property
    def written(self) -> int:
        return self.ring.written

    def has(self, need: str) -> bool:
        return False

    def _actions(self, rows: np.ndarray) -> np.ndarray:
        actions = self.ring.read("actions", rows)
        return actions.reshape(rows.shape) if actions.size == rows.size else actions

    def _stored(self, name: str, rows: np.ndarray) -> Tensor:
        return torch.as_tensor(getattr(self.ring.source, name)[self.ring.index(rows)]).detach()

    def _parts(self, rows: np.ndarray, with_actions: bool) -> list[Tensor]:
        ring, later = self.ring, rows >= self.capacity
        if not later.any():
            states, steps = self._stored("states", rows), rows
        else:
            steps = np.where(later, ring.following(rows), rows)
            if ring.source.next_states is None:
                states = self._stored("states", steps)
            elif later.all():
                states = self._stored("next_states", rows - self.capacity)
            else:
                states = self._stored("states", steps)
                following = self._stored("next_states", rows[later] - self.capacity)
                states[torch.from_numpy(later)] = following.to(states)
        return [states, self._stored("actions", steps)] if with_actions else [states]

    def prepared(self, parts: list[Tensor]) -> Any:
        states, *actions = parts
        if self.prepare is None:
            states = states.to(self.device, self.dtype)
        else:
            states = self.prepare(self.moved(states, torch.float32))
        return (states, self.moved(actions[0], self.dtype, True)) if actions else states

    def moved(self, tensor: Tensor, dtype: torch.dtype, always: bool = False) -> Tensor:
        """Apple's GPUs have no float64."""
        unfit = tensor.dtype == torch.float64 and self.device.type == "mps"
        cast = unfit or (always and tensor.is_floating_point())
        return tensor.to(self.device, dtype if cast else tensor.dtype)

    def inputs(self, rows: np.ndarray) -> Tensor:
        return self.prepared(self._parts(rows, self.with_actions))

    def states(self, rows: np.ndarray) -> Tensor:
        return self.prepared(self._parts(rows, False))

    def snapshot(self, rows: np.ndarray) -> tuple[Copied, np.ndarray]:
        return Copied(self._parts(rows, self.with_actions), self), np.arange(len(rows))

    def pairs(self) -> np.ndarray:
        """The rows whose successor has inputs too. A critic's include the next action."""
        rows = np.flatnonzero(self.usable)
        return rows[(self.ring.follows if self.with_actions else self.ring.leads_somewhere)(rows)]

    def after(self, rows: np.ndarray, steps: Any = 1) -> np.ndarray:
        last = (rows + (steps - 1) * self.ring.streams) % self.capacity
        return np.where(np.equal(steps, 0), rows, last + self.capacity)

    def neighbours(self, rows: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        near = (rows[:, None] + offsets * self.ring.streams) % self.capacity
        return near, in_step(self, rows, near, offsets)
