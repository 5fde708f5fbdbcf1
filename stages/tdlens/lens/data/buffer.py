"""A replay buffer like Stable-Baselines3's or CleanRL's, which hides the rows that it samples."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tdlens.errors import UserError
from tdlens.lens.data.episodes import Episodes

_NEEDED = ("observations", "actions", "rewards", "dones", "pos", "full")
_KEPT = 64


class _Actions(np.ndarray):
    """The buffer's own actions, which notice being stored and sampled. It pickles as an array."""

    sampled: tuple[tuple[np.ndarray, ...], ...] = ()
    """The latest samples, each as its steps and any environments."""
    samples = stored = 0
    slot = -1
    listeners: tuple[Callable[[], None], ...] = ()

    def __getitem__(self, index: Any) -> Any:
        values = np.asarray(self)[index]
        axes = index[:2] if isinstance(index, tuple) else (index,)
        if axes and isinstance(axes[0], np.ndarray) and axes[0].dtype.kind in "iu":
            sample = tuple(np.array(a) for a in axes if isinstance(a, np.ndarray | int))
            self.sampled = (*self.sampled[-_KEPT:], sample)
            self.samples += 1
            for listener in self.listeners:
                listener()
        return values

    def __setitem__(self, index: Any, values: Any) -> None:
        np.asarray(self)[index] = values
        slot = index[0] if isinstance(index, tuple) and index else index
        if isinstance(slot, int | np.integer) and slot != self.slot:
            self.slot, self.stored = int(slot), self.stored + 1

    def __reduce_ex__(self, protocol: Any) -> Any:
        return np.asarray(self).__reduce_ex__(protocol)


class Buffer:
    """Follows what a buffer stores and samples, by a view that takes the place of its `actions`."""

    def __init__(self, buffer: Any) -> None:
        if missing := [name for name in _NEEDED if not hasattr(buffer, name)]:
            raise UserError(
                f"Give `tdlens.Episodes`, or a replay buffer like Stable-Baselines3's. This "
                f"{type(buffer).__name__} has no `{missing[0]}`."
            )
        if not all(isinstance(getattr(buffer, name), np.ndarray) for name in _NEEDED[:4]):
            raise UserError(
                "The buffer must keep its observations, actions, rewards and dones in one NumPy "
                "array each, so no Dict observations. For tensors, give `tdlens.Episodes`."
            )
        later = getattr(buffer, "next_observations", None)
        self.episodes = Episodes(
            *(buffer.observations, np.asarray(buffer.actions), buffer.rewards, later),
            *(buffer.dones, getattr(buffer, "timeouts", None)),
        )
        self.writes_ahead = later is None and bool(getattr(buffer, "optimize_memory_usage", False))
        """Whether a step's next state is stored at once, over the oldest step's state."""
        if not isinstance(buffer.actions, _Actions):
            buffer.actions = buffer.actions.view(_Actions)
        self.source, self.actions = buffer, buffer.actions
        self._written = buffer.pos + buffer.full * len(buffer.rewards)
        self._stored, self._taken = self.actions.stored, self.actions.samples

    @property
    def intact(self) -> bool:
        """Whether the buffer still has the arrays and the steps that were seen."""
        source = self.source
        emptied = not source.full and source.pos < self._written
        return source.actions is self.actions and not emptied

    def written(self) -> int:
        """How many steps have been stored so far."""
        if not self.intact:
            raise UserError(
                "The buffer was emptied, or its arrays were replaced. Make a new Lens, with "
                "`resume=True`."
            )
        least = self._written + self.actions.stored - self._stored
        self._written = least + (self.source.pos - least) % len(self.actions)
        self._stored = self.actions.stored
        return self._written

    def take(self) -> tuple[tuple[np.ndarray, ...], ...]:
        """The samples since the last call, each as its steps and any environments."""
        fresh, self._taken = self.actions.samples - self._taken, self.actions.samples
        return self.actions.sampled[-fresh:] if fresh else ()

    def listen(self, listener: Callable[[], None]) -> None:
        self.actions.listeners += (listener,)

    def ignore(self, listener: Callable[[], None]) -> None:
        self.actions.listeners = tuple(one for one in self.actions.listeners if one != listener)
