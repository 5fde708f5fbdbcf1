"""Policy churn (Schaul et al., 2022): the share of states whose greedy action an update changes."""

from typing import Any

import polars as pl
from torch import Tensor

from tdlens.learning.protocols import Batch, Model, Update
from tdlens.probes.base import Probe, jittered
from tdlens.probes.settings import Probing
from tdlens.probes.states import FixedStates


class Churn(Probe):
    """A network with a single value, such as V(s), has no policy, and gets no trace."""

    saved = ("states", "rows")

    @staticmethod
    def wanted(model: Model, settings: Probing) -> bool:
        return settings.churn_period > 0 and model.objective.regression

    @staticmethod
    def workload(settings: Probing, states: int) -> float:
        return min(settings.fixed_states, states)

    def __init__(self, learner: Model, settings: Probing, total: int) -> None:
        super().__init__(learner, settings, total)
        self.times = jittered(total, settings.churn_period, self.seed, "churn")
        self.states = FixedStates(self.data, settings.fixed_states, self.seed)
        self.rows: list[dict[str, Any]] = []

    def extend(self, total: int, settings: Probing) -> None:
        self.times |= jittered(total, settings.churn_period, self.seed, "churn", self.total)
        super().extend(total, settings)

    def _values(self) -> Tensor:
        return self.objective.values(self.states.evaluate(self.learner.network))

    def before(self, update: int, batch: Batch) -> None:
        self.states.draw()
        if update in self.times:
            self._before = self._values()

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if update not in self.times or self._before.shape[1] < 2:
            return
        if (values := self._values()).isfinite().all():
            changed = int((values.argmax(dim=1) != self._before.argmax(dim=1)).sum())
            self.rows.append(
                {"update": update, "churn": changed / len(values), "count": len(values)}
            )

    def latest(self) -> dict[str, float]:
        return {"churn": self.rows[-1]["churn"]} if self.rows else {}

    def traces(self) -> dict[str, pl.DataFrame]:
        return {"churn": pl.DataFrame(self.rows)}
