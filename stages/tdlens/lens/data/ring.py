"""Where the steps and the episodes lie in a user's arrays."""

from typing import Any

import numpy as np

from tdlens.errors import UserError
from tdlens.learning.settings import Learning
from tdlens.learning.targets import monte_carlo
from tdlens.lens.data.buffer import Buffer
from tdlens.lens.data.episodes import Episodes, on_host
from tdlens.lens.notes import Notes

_NUMBERS_AT_ONCE = 2**22


class Ring:
    """Step n of an environment lies in row `n % slots × environments + environment`.

    An episode ends at a flag, and wherever a step's next state is not the next step's state.
    Finding that reads the states, so it waits until a probe asks, and reads each step once.
    """

    def __init__(self, source: Episodes | Buffer, settings: Learning, notes: Notes) -> None:
        self._buffer = source if isinstance(source, Buffer) else None
        self.source = source.episodes if isinstance(source, Buffer) else source
        self._ahead = self._buffer is not None and self._buffer.writes_ahead
        self._settings, self._notes = settings, notes
        self.slots, self._axes = len(self.source.rewards), self.source.rewards.ndim
        self.streams = self.source.rewards.shape[1] if self._axes > 1 else 1
        self.capacity = rows = self.slots * self.streams
        self.serial, self.usable = np.full(rows, -1), np.zeros(rows, bool)
        self.written = self._scanned = 0
        self._seams: set[int] = set()
        self._newest_flagged, self._contents = np.zeros(self.streams, bool), b""
        self._episode, self._returns = np.full(rows, -1), np.full(rows, np.nan)
        self._follows = np.zeros(rows, bool)
        self._tally = dict.fromkeys(("steps", "unflagged", "paid", "ends", "idle"), 0)

    @property
    def oldest(self) -> int:
        return max(0, self.written - self.slots + self._ahead)

    @property
    def full(self) -> bool:
        return self.written >= self.slots

    def index(self, rows: np.ndarray) -> tuple[np.ndarray, ...]:
        """Where rows lie in the user's arrays."""
        return (rows.copy(),) if self._axes == 1 else np.divmod(rows, self.streams)

    def read(self, name: str, rows: np.ndarray) -> np.ndarray:
        array = getattr(self.source, name)
        return np.zeros(rows.shape, bool) if array is None else on_host(array[self.index(rows)])

    def following(self, rows: np.ndarray) -> np.ndarray:
        return (rows + self.streams) % self.capacity

    def advance(self, written: int) -> None:
        """`written` steps have been stored so far."""
        if written == self.written:
            return
        if written < self.written:
            raise UserError(
                f"`written` fell from {self.written} to {written}. It counts every step ever "
                "stored, not the buffer's position."
            )
        steps = np.arange(max(self.written, written - self.slots), written)
        slots, usable = steps % self.slots, self.usable.reshape(self.slots, self.streams)
        self.serial.reshape(usable.shape)[slots], usable[slots] = steps[:, None], True
        if self._ahead:
            usable[written % self.slots] = False
        follows_on, self.written = steps[0] == self.written, written
        if self.source.autoreset:
            flagged = self.flagged(rows := self._rows_of(steps))
            idle = np.vstack([self._newest_flagged & follows_on, flagged[:-1]])
            usable[slots] &= ~idle & (self.read("starts", rows) == 0)
            self._newest_flagged = flagged[-1]

    def require_unchanged(self, count: int) -> None:
        """Without `written`, every row counts as filled. Looks at updates 1, 2, 4, 8, …"""
        if count.bit_count() > 1:
            return
        contents = on_host(self.source.actions).tobytes() + on_host(self.source.rewards).tobytes()
        self._contents = self._contents or contents
        if contents != self._contents:
            raise UserError(
                "The arrays have changed since the first update. For a buffer that you go on "
                "filling, call `lens.update(indices, written=n)`, where n counts the steps stored."
            )

    def transitions(self, rows: np.ndarray) -> np.ndarray:
        """These rows, less those that only reset the environment."""
        return rows[self.usable[rows]] if self.source.autoreset else rows

    def cut(self, step: int) -> None:
        """The environments were reset before this step, though nothing stored says so."""
        self._seams.add(step)

    def rows(self, indices: Any, environments: Any = None) -> np.ndarray:
        if environments is None and self.streams > 1:
            raise UserError("With several environments, give each index's environment too.")
        steps = on_host(indices)
        if steps.ndim != 1 or steps.dtype.kind not in "iu" or not len(steps):
            raise UserError("`indices` must be a row of one or more whole numbers.")
        rows = _within("indices", steps, min(self.written, self.slots))
        if environments is None:
            return rows
        streams = on_host(environments)
        if streams.shape not in ((), (1,), steps.shape) or streams.dtype.kind not in "iu":
            raise UserError("`environments` must be whole numbers, one for each index.")
        return rows * self.streams + _within("environments", streams, self.streams)

    def _starts_next(self, rows: np.ndarray) -> np.ndarray:
        stored = self.serial[rows] + 1 < self.written
        return np.logical_and(self.read("starts", self.following(rows)), stored)

    def terminated(self, rows: np.ndarray) -> np.ndarray:
        flagged = self.source.terminated is not None
        ended = self.read("terminated", rows) != 0 if flagged else self._starts_next(rows)
        # A buffer's `dones`, like `starts`, are set at the time limit too.
        if self._buffer or not flagged:
            return ended & (self.read("truncated", rows) == 0)
        return ended

    def flagged(self, rows: np.ndarray) -> np.ndarray:
        ended = np.logical_or(self.read("terminated", rows), self.read("truncated", rows))
        return ended | self._starts_next(rows)

    def episode(self, rows: np.ndarray) -> np.ndarray:
        self._scan()
        return self._episode[rows]

    def returns(self, rows: np.ndarray) -> np.ndarray:
        """Monte-Carlo returns; NaN in an episode that has not ended."""
        self._scan()
        return self._returns[rows]

    def follows(self, rows: np.ndarray) -> np.ndarray:
        """Whether the next step is stored, and of the same episode."""
        self._scan()
        return self._follows[rows]

    def leads_somewhere(self, rows: np.ndarray) -> np.ndarray:
        """Whether the state that a step leads to is stored."""
        if self.source.next_states is not None:
            return np.ones(rows.shape, bool)
        newest = self.serial[rows] + 1 == self.written
        if self.source.autoreset:
            return self.follows(rows) | self.flagged(rows) & (~newest | self._ahead)
        return self.follows(rows) | newest & self._ahead & ~self.flagged(rows)

    def _rows_of(self, steps: np.ndarray) -> np.ndarray:
        return (steps % self.slots)[:, None] * self.streams + np.arange(self.streams)

    def _scan(self) -> None:
        """Takes in the new steps. It starts from the last old one, whose end they may reveal."""
        if self._scanned == self.written:
            return
        steps = np.arange(max(self._scanned - 1, self.oldest), self.written)
        rows, joined = self._rows_of(steps), steps[0] < self._scanned
        over = self._ends(steps, rows)
        first = np.where(np.vstack([np.ones_like(over[:1]), over[:-1]]), steps[:, None], -1)
        if joined:
            first[0] = self._episode[rows[0]] // self.streams
        first = np.maximum.accumulate(first, axis=0)
        self._episode[rows] = first * self.streams + np.arange(self.streams)
        self._follows[rows], self._follows[rows[-1]] = ~over, False
        self._returns[rows], self._scanned = np.nan, self.written
        gamma, tail = self._settings.gamma, self._settings.mc_tail
        ended = zip(*np.nonzero(over), self.terminated(rows[over]), strict=True)
        for place, stream, terminated in ended:
            whole = np.arange(max(first[place, stream], self.oldest), steps[place] + 1)
            held = whole % self.slots * self.streams + stream
            rewards = self.read("rewards", held).astype(np.float64)
            self._returns[held] = monte_carlo(rewards, terminated, gamma, tail)

    def _ends(self, steps: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Which of these consecutive steps [n, environments] are their episode's last."""
        flagged = self.flagged(rows)
        over = flagged | np.isin(steps + 1, list(self._seams))[:, None]
        if self.source.autoreset:
            over[1:] |= flagged[:-1]
            if steps[0] > self.oldest:
                over[0] |= self.flagged(self._rows_of(steps[:1] - 1))[0]
        joins = ~flagged[:-1] if self.source.next_states is None else self._joins(rows[:-1])
        over[:-1] |= ~joins
        self._doubt(flagged[:-1], joins, self.read("rewards", rows[1:]) != 0)
        return over

    def _joins(self, rows: np.ndarray) -> np.ndarray:
        """Whether each row's next state is the state of the step after it."""
        size = int(np.prod(self.source.states.shape[self._axes :]))
        same = []
        for some in np.array_split(rows.ravel(), 1 + rows.size * size // _NUMBERS_AT_ONCE):
            pair = self.read("next_states", some), self.read("states", self.following(some))
            coarser = min((states.dtype for states in pair), key=lambda kind: kind.itemsize)
            a, b = (states.astype(coarser, copy=False).reshape(-1, size) for states in pair)
            equal = (a == b) | np.isnan(a) & np.isnan(b) if coarser.kind == "f" else a == b
            same.append(equal.all(axis=1))
        return np.concatenate(same).reshape(rows.shape)

    def _doubt(self, flagged: np.ndarray, joins: np.ndarray, paid_next: np.ndarray) -> None:
        """Says so if the arrays do not look as they were described."""
        idle = flagged & ~paid_next & (joins | (self.source.next_states is None))
        counts = (
            flagged.size,
            (~flagged & ~joins).sum(),
            paid_next.sum(),
            flagged.sum(),
            idle.sum(),
        )
        for name, count in zip(self._tally, counts, strict=True):
            self._tally[name] += int(count)
        steps, unflagged, paid, ends, idle_ends = self._tally.values()
        if steps >= 20 and unflagged > steps / 2:
            self._notes.caution(
                "order",
                "most steps do not lead to the state of the step after them, so they have no "
                "neighbours. The arrays must be in the order of time, with one axis for each "
                "of the steps and the environments.",
            )
        if not self.source.autoreset and 5 <= ends == idle_ends and paid > 0.9 * (steps - ends):
            self._notes.caution(
                "autoreset",
                "the step after each episode's end seems only to reset the environment, as in "
                "the vector environments of Gymnasium 1, yet it counts as a neighbour. Give "
                "`tdlens.Episodes(..., autoreset=True)`, or make the environments reset in the "
                "same step.",
            )


def _within(name: str, places: np.ndarray, count: int) -> np.ndarray:
    places = places.astype(np.int64)
    if not 0 <= places.item(places.view(np.uint64).argmax()) < count:  # A negative one is largest.
        raise UserError(f"`{name}` must lie among those written, from 0 to {count - 1}.")
    return places
