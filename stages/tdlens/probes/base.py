"""What every probe is, and when probes fire."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tdlens.learning.models import evaluate
from tdlens.learning.protocols import Batch, Model, Update
from tdlens.probes.settings import Probing
from tdlens.seeding import stream

SCORINGS = ("own", "td", "mc")


class Scores(NamedTuple):
    """Predictions [n] and losses [scorings, n], in float64. A loss is NaN where its target is."""

    predictions: np.ndarray
    losses: np.ndarray


class Probe:
    """Watches a model for `total` updates, and changes nothing that training reads.

    Updates count from 1, and both hooks are told the number of the update that they surround.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    """The attributes that a checkpoint must keep: numbers, lists of them, arrays or tensors."""
    needs: ClassVar[tuple[str, ...]] = ()
    """What the data must have, as for an objective."""
    times: Any = ()
    """The updates at which it measures, if not at all of them. `tdlens plan` times one."""

    @staticmethod
    def wanted(model: Model, settings: Probing) -> bool:
        """Whether a built-in probe is switched on."""
        return True

    @staticmethod
    def workload(settings: Probing, states: int) -> float:
        """What a measurement's time is proportional to, if `tdlens plan` must scale it up."""
        return 1

    def __init__(self, learner: Model, settings: Probing, total: int) -> None:
        self.learner, self.settings, self.total = learner, settings, total
        self.objective = objective = learner.objective
        self.data, self.seed = objective.data, objective.seed

    def before(self, update: int, batch: Batch) -> None:
        pass

    def after(self, update: int, batch: Batch, result: Update) -> None:
        pass

    def extend(self, total: int, settings: Probing) -> None:
        """Training goes on past `self.total`, as it may in a Lens: plan up to `total`."""
        self.total, self.settings = total, settings

    def latest(self) -> dict[str, float]:
        """The newest measurements by name, for `Lens.scalars`."""
        return {}

    def traces(self) -> dict[str, pl.DataFrame]:
        """What was measured, by name. The pipeline asks when training ends; a Lens, at any time."""
        return {}

    def outputs(self, rows: np.ndarray) -> Tensor:
        """The present network's outputs [n, outputs]."""
        return evaluate(self.learner.network, self.data, rows)

    def losses(self, outputs: Tensor, rows: np.ndarray, targets: np.ndarray) -> Tensor:
        """Each transition's loss [n] as training computes it, to be differentiated."""
        columns = torch.as_tensor(self.objective.columns(rows), device=outputs.device)
        wanted = torch.as_tensor(targets).float().to(outputs.device)
        return self.objective.loss(outputs, columns, wanted)

    def score(self, rows: np.ndarray, targets: np.ndarray, outputs: Tensor | None = None) -> Scores:
        """Score the present network, or `outputs`, against each row of targets [scorings, n]."""
        outputs = self.outputs(rows) if outputs is None else outputs
        return self.scores(outputs, self.objective.columns(rows), targets)

    def scores(self, outputs: Tensor, columns: np.ndarray, targets: np.ndarray) -> Scores:
        exact, index = outputs.cpu().double(), torch.from_numpy(columns)
        known = torch.from_numpy(np.where(np.isnan(targets), 0.0, targets)).double()
        absent = np.isnan(self.objective.target_values(targets))
        losses = [self.objective.loss(exact, index, row) for row in known]
        return Scores(
            self.objective.predictions(exact, index).numpy(),
            np.where(absent, np.nan, torch.stack(losses).numpy()),
        )


class Periodic(Probe):
    """A probe that adds rows to one trace at even times."""

    saved: ClassVar[tuple[str, ...]] = ("rows",)
    trace: ClassVar[str]

    def __init__(self, learner: Model, settings: Probing, total: int) -> None:
        super().__init__(learner, settings, total)
        self.times = set(evenly(total, self.count()))
        self.rows: list[dict[str, Any]] = []

    def count(self) -> int:
        return 5

    def extend(self, total: int, settings: Probing) -> None:
        start = self.total
        super().extend(total, settings)
        self.times |= set(evenly(total, self.count(), start))

    def measure(self, update: int) -> Iterable[dict[str, Any]]:
        """The rows for this update, without their `update` column."""
        return ()

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if update in self.times:
            self.record(update)

    def record(self, update: int) -> None:
        self.rows += [{"update": update} | row for row in self.measure(update)]

    def traces(self) -> dict[str, pl.DataFrame]:
        return {self.trace: pl.DataFrame(self.rows)}


@contextmanager
def apart(device: torch.device) -> Iterator[None]:
    """For work that may draw from torch's generators, which training reads too."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        yield


def jittered(total: int, period: int, seed: int, purpose: str, start: int = 0) -> dict[int, int]:
    """One update drawn from each `period` after `start`, so as not to lock onto the target refresh.

    Maps each such update to its place in the order.
    """
    starts = np.arange(start, total, period)
    times = 1 + stream(seed, purpose, start).integers(starts, np.minimum(starts + period, total))
    return {int(update): place for place, update in enumerate(times)}


def evenly(total: int, count: int, start: int = 0) -> list[int]:
    """The last update of each of `count` equal parts of training, from `start` on."""
    parts = range(1, count + 1)
    return sorted({start + math.ceil((total - start) * part / count) for part in parts})


def grid(**axes: object) -> pl.DataFrame:
    """Every combination of the axes' values, in the order of a raveled array of that shape."""
    first, *rest = (pl.DataFrame({name: values}) for name, values in axes.items())
    for axis in rest:
        first = first.join(axis, how="cross", maintain_order="left_right")
    return first
