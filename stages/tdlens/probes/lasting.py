"""Lasting gain: a minibatch's loss before its update, minus its loss some updates later."""

from typing import Any

import numpy as np
import polars as pl

from tdlens.learning.protocols import Batch, Model, Update
from tdlens.probes.base import SCORINGS, Probe, jittered
from tdlens.probes.settings import Probing


class LastingGain(Probe):
    """Follows the gain probe's minibatches. The targets stay as they were at the update."""

    saved = ("pending", "rows")

    @staticmethod
    def wanted(model: Model, settings: Probing) -> bool:
        return settings.gain_period > 0

    def __init__(self, learner: Model, settings: Probing, total: int) -> None:
        super().__init__(learner, settings, total)
        self.times = jittered(total, settings.gain_period, self.seed, "gain")
        self.pending: list[dict[str, Any]] = []
        self.rows: list[dict[str, Any]] = []

    def extend(self, total: int, settings: Probing) -> None:
        self.times |= jittered(total, settings.gain_period, self.seed, "gain", self.total)
        super().extend(total, settings)

    def before(self, update: int, batch: Batch) -> None:
        if update in self.times:
            targets = self.objective.scorings(batch.rows)
            arrays = {
                "rows": batch.rows,
                "serials": self.data.serial[batch.rows],
                "targets": targets,
                "losses": self.score(batch.rows, targets).losses,
            }
            # A Lens begins an update again if the first try made no step.
            self.pending = [then for then in self.pending if then["update"] != update]
            self.pending.append({"update": update} | {k: a.tolist() for k, a in arrays.items()})

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if not self.pending or update != self.pending[0]["update"] + self.settings.lasting_lag:
            return
        then = {name: np.array(value) for name, value in self.pending.pop(0).items()}
        rows, targets = then["rows"], then["targets"]
        gains = then["losses"] - self.score(rows, targets).losses
        intact = self.data.usable[rows] & (self.data.serial[rows] == then["serials"])
        known = ~np.isnan(self.objective.target_values(targets))
        for scoring, gain, counted in zip(SCORINGS, gains, intact & known, strict=True):
            if counted.any():
                self.rows.append(
                    {
                        "update": int(then["update"]),
                        "scored_by": scoring,
                        "gain": float(gain[counted].mean()),
                        "count": int(counted.sum()),
                    }
                )

    def traces(self) -> dict[str, pl.DataFrame]:
        return {"lasting": pl.DataFrame(self.rows)}
