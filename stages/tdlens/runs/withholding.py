"""Holding transitions out of training, and measuring the TD error on them."""

import hashlib
from typing import Any

import numpy as np
import polars as pl

from tdlens.learning.learner import Batch, Learner, Update
from tdlens.probes.probe import Probe, evenly
from tdlens.probes.settings import Probing
from tdlens.runs.settings import Online
from tdlens.seeding import stream


class Withholding:
    """Decides for each new transition whether it may be trained on.

    By `ram`, a state is withheld always or never; by `random`, each visit is drawn afresh.
    """

    saved = ("withheld",)

    def __init__(self, settings: Online, seed: int, capacity: int) -> None:
        self.settings, self.salt = settings, seed.to_bytes(8)
        self.withheld = np.zeros(capacity, bool)

    def decide(self, row: int, ram: np.ndarray, step: int) -> bool:
        mark = ram.tobytes() if self.settings.withhold_by == "ram" else step.to_bytes(8)
        draw = int.from_bytes(hashlib.sha256(self.salt + mark).digest()[:8]) / 2**64
        self.withheld[row] = draw < self.settings.withhold
        return bool(self.withheld[row])


class WithheldError(Probe):
    """The one-step loss on withheld and on kept transitions of the buffer, at five even times."""

    saved = ("rows",)

    def __init__(self, learner: Learner, settings: Probing, total: int, rule: Withholding) -> None:
        super().__init__(learner, settings, total)
        self.rule, self.times = rule, set(evenly(total, 5))
        self.rows: list[dict[str, Any]] = []

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if update not in self.times:
            return
        rng = stream(self.learner.seed, "withheld samples", update)
        for states, withheld in (("kept", False), ("withheld", True)):
            group = np.flatnonzero(self.data.usable & (self.rule.withheld == withheld))
            if len(rows := rng.permutation(group)[: self.settings.feature_states]):
                columns, targets = self.objective.columns(rows), self.objective.td_targets(rows)
                loss = self.scores(self.outputs(rows), columns, targets[None]).losses.mean()
                self.rows.append(
                    {"update": update, "states": states, "loss": float(loss), "held": len(group)}
                )

    def traces(self) -> dict[str, pl.DataFrame]:
        return {"withheld": pl.DataFrame(self.rows)}
