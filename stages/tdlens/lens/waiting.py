"""Rank and capacity in a loop that may begin with a handful of states."""

import copy
from typing import Any

import numpy as np
import polars as pl

from tdlens.learning.models import Network
from tdlens.learning.protocols import Batch, Update
from tdlens.lens.data.transitions import LoopData
from tdlens.lens.model.learner import LoopLearner
from tdlens.probes.capacity import Capacity
from tdlens.probes.features import Features


class WaitingRank(Features):
    """The rank of n states is at most n. So until there are enough, it keeps copies of the network,
    and then measures them all on the same states."""

    learner: LoopLearner
    data: LoopData

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._waiting: dict[int, Network] = {}
        self._provisional: dict[str, float] = {}
        self._retry, self._as_of = 0, -1
        self._closing: int | None = None
        self.fixed = False
        """Whether the states have been drawn for good."""

    def before(self, update: int, batch: Batch) -> None:
        if update == 1 and not self.rows:
            self.take(0)

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if update in self.times:
            self.take(update)
        else:
            self.catch_up()

    @property
    def due(self) -> bool:
        """Whether copies wait, and may no longer need to."""
        ring = self.data.ring
        enough = ring.full or ring.written * ring.streams >= self.settings.feature_states
        return bool(self._waiting) and enough and ring.written >= self._retry

    def take(self, update: int) -> None:
        if self.fixed:
            self.record(update, self.learner.network)
        else:
            self._waiting[update] = copy.deepcopy(self.learner.network)
            self.catch_up()

    def catch_up(self) -> None:
        if not self.due:
            return
        pool, ring = self.data.pairs(), self.data.ring
        lacking = 1 if ring.full else self.settings.feature_states
        if len(pool) < lacking:
            self._retry = ring.written + max(16, (lacking - len(pool)) // ring.streams)
            return
        self._measure_waiting(pool)
        self._waiting, self.fixed = {}, True

    def _measure_waiting(self, pool: np.ndarray) -> None:
        self.draw(pool)
        for update, network in self._waiting.items():
            self.record(update, network)
        states = self.pairs.shape[1]
        width = self.learner.network.activations(
            self.frames.inputs(self.stacks[:2])
        ).features.shape[1]
        if states < max(width, min(4 * width, self.settings.feature_states)):
            self.learner.notes.caution(
                "rank",
                f"rank is capped: it was measured on {states:,} states, too few for {width:,} "
                "features. Compare it only with ranks on as many states.",
            )

    def last_update(self) -> int:
        return self.total if self._closing is None else self._closing

    def so_far(self, now: int | None) -> dict[str, pl.DataFrame]:
        """The traces as if training ended here, with a measurement at update `now`, if given.

        Waiting copies are measured on the states that there are. None of this is kept.
        """
        rows, spectra = list(self.rows), list(self.spectra)
        try:
            if self._waiting and len(pool := self.data.pairs()):
                self._measure_waiting(pool)
            if now is not None and now not in self.times and self.pairs.size:
                self._closing = now
                self.record(now, self.learner.network)
            self._provisional, self._as_of = super().latest(), self.learner.updates
            return self.traces()
        finally:
            self.rows, self.spectra, self._closing = rows, spectra, None

    def latest(self) -> dict[str, float]:
        return self._provisional if self._as_of == self.learner.updates else super().latest()


class WaitingCapacity(Capacity):
    """A few states are easy to fit, so it leaves out the times at which there are too few."""

    learner: LoopLearner

    def measure(self, update: int) -> list[dict[str, Any]]:
        self.states.draw()
        if self.states.complete:
            return super().measure(update)
        self.learner.notes.caution(
            "capacity",
            f"capacity is not measured until {self.settings.fixed_states:,} states are stored.",
        )
        return []
