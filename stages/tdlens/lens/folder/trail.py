"""What a run keeps of its past, so that a restart can recognise a checkpoint and go on from it."""

import hashlib
import io
from array import array

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tdlens.lens.data.episodes import on_host
from tdlens.lens.folder.files import Arrays, Traces

_HELD_NUMBERS, _HELD_UPDATES = 2**16, 256
_SAMPLE = 256
"""Numbers from each matrix of weights."""
_CHECKPOINTS = 20


def _digest(numbers: np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(numbers.tobytes()).digest()[:7], "little")


def _matrices(weights: list[Tensor]) -> list[Tensor]:
    return [weight for weight in weights if weight.ndim > 1] or weights


def _sample(weights: list[Tensor]) -> list[np.ndarray]:
    """Evenly spread over each matrix."""
    rows = [weight.detach().flatten() for weight in _matrices(weights)]
    return [on_host(row[:: len(row) // _SAMPLE + 1]).astype(np.float32) for row in rows]


class Trail:
    """A mark for each update, a sample of the last saved weights, and sums at recent checkpoints.

    A mark is a digest of the model's smallest matrix of weights, or 0 where the Lens saw none.
    """

    def __init__(self, weights: list[Tensor], saved: Arrays) -> None:
        self._marks = array("q", saved.get("marks", np.zeros(0, np.int64)).tolist())
        self._others: list[list[int]] = saved["others"].tolist() if saved else []
        """Updates and marks, of weights that were changed between two updates."""
        self._held: list[Tensor] = []
        """Copies that wait for their marks, so that the loop seldom waits for its device."""
        self.follow(weights)
        self._sample = saved.get("sample")
        self._tables: dict[int, Arrays] = {}
        for key in saved.keys() - {"marks", "others", "sample"}:
            update, _, name = key.partition("_")
            self._tables.setdefault(int(update), {})[name] = saved[key]

    def follow(self, weights: list[Tensor]) -> None:
        """These are the model's weights from now on."""
        self._digest_held()
        self._marked = min(_matrices(weights), key=Tensor.numel)
        plain = self._marked.device.type == "cpu" and self._marked.element_size() >= 4
        self._view = self._marked.detach().numpy() if plain else None
        self._address = self._marked.data_ptr() if plain else 0
        """NumPy reads the weights in place, until the loop gives them other storage."""
        self._room = min(_HELD_UPDATES, _HELD_NUMBERS // self._marked.numel())

    def mark(self) -> int:
        """Of the present weights."""
        return _digest(on_host(self._marked))

    def add(self, update: int) -> None:
        """After each update."""
        if len(self._marks) + len(self._held) != update:
            self.end_at(update)
        elif self._view is not None and self._marked.data_ptr() == self._address:
            self._digest_held()
            self._marks.append(_digest(self._view))
        else:
            self._held.append(self._marked.detach().clone())
            if len(self._held) >= self._room:
                self._digest_held()

    def _digest_held(self) -> None:
        if self._held:
            marks = [_digest(numbers) for numbers in on_host(torch.stack(self._held))]
            self._held = []
            self._marks.extend(marks)

    def end_at(self, update: int) -> None:
        """The present weights are those of this update, and the run has none later."""
        self._digest_held()
        del self._marks[update + 1 :]
        self._marks.extend([0] * (update + 1 - len(self._marks)))
        self._others = [[then, mark] for then, mark in self._others if then <= update]
        if not self._marks[update]:
            self._marks[update] = self.mark()
        elif self.mark() not in self.at(update):
            self._others.append([update, self.mark()])
        self._tables = {then: one for then, one in self._tables.items() if then <= update}

    def at(self, update: int) -> set[int]:
        self._digest_held()
        marks = {mark for then, mark in self._others if then == update}
        return marks.union(self._marks[update : update + 1]) - {0}

    def find(self, mark: int) -> list[int]:
        found = [update for update, one in enumerate(self._marks) if one == mark]
        return found or [update for update, one in self._others if one == mark]

    def keep(self, update: int, tables: Traces) -> None:
        """Sums over many updates cannot be cut back later, so they are kept at a checkpoint."""
        self._tables[update] = {}
        for name, table in tables.items():
            table.write_parquet(file := io.BytesIO())
            self._tables[update][name] = np.frombuffer(file.getvalue(), np.uint8)
        self._tables = dict(sorted(self._tables.items())[-_CHECKPOINTS:])

    def kept(self, update: int) -> Traces:
        tables = self._tables.get(update, {})
        return {name: pl.read_parquet(table.tobytes()) for name, table in tables.items()}

    def resembles(self, weights: list[Tensor]) -> bool:
        """Whether these weights lie on the same side of their matrix's median as the last saved
        ones did, more often than chance allows. Those of another initialisation do not."""
        if self._sample is None:
            return True
        now = _sample(weights)
        if len(self._sample) != sum(map(len, now)):
            return False
        then = np.split(self._sample, np.cumsum([len(part) for part in now])[:-1])
        sides = [np.concatenate([np.sign(p - np.median(p)) for p in one]) for one in (now, then)]
        agreement = sides[0] * sides[1]
        count = np.count_nonzero(agreement)
        return bool(agreement.sum() >= min(count / 2, 4 * count**0.5))

    def mostly_equals(self, weights: list[Tensor]) -> bool:
        """Whether these are the last saved weights, but for a part such as a new head."""
        now, then = np.concatenate(_sample(weights)), self._sample
        return then is not None and len(now) == len(then) and bool(np.mean(now == then) > 0.5)

    def arrays(self, weights: list[Tensor] | None) -> Arrays:
        """For a save. Without `weights`, the sample stays as it was."""
        self._digest_held()
        if weights:
            self._sample = np.concatenate(_sample(weights))
        arrays = {f"{then}_{k}": v for then, one in self._tables.items() for k, v in one.items()}
        if self._sample is not None:
            arrays["sample"] = self._sample
        arrays["others"] = np.array(self._others, np.int64).reshape(-1, 2)
        return arrays | {"marks": np.array(self._marks, np.int64)}
