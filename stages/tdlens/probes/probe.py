"""What every probe is, and when probes fire."""

import math
from typing import ClassVar, NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tdlens.learning.learner import Batch, Learner, Update
from tdlens.learning.networks import evaluate
from tdlens.probes.settings import Probing
from tdlens.seeding import stream


class Scores(NamedTuple):
    """Predictions [n] and losses [scorings, n], in float64. A loss is NaN where its target is."""

    predictions: np.ndarray
    losses: np.ndarray


class Probe:
    """Watches a learner for `total` updates, and changes nothing that training reads.

    Updates count from 1, and both hooks are told the number of the update that they surround.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    """The attributes that a checkpoint must keep: numbers, lists of them, arrays or tensors."""
    needs: ClassVar[tuple[str, ...]] = ()
    """What the data must have, as for an objective."""

    def __init__(self, learner: Learner, settings: Probing, total: int) -> None:
        self.learner, self.settings, self.total = learner, settings, total
        self.data, self.objective = learner.data, learner.objective

    def before(self, update: int, batch: Batch) -> None:
        pass

    def after(self, update: int, batch: Batch, result: Update) -> None:
        pass

    def traces(self) -> dict[str, pl.DataFrame]:
        """What was measured, by name. It is asked once, when training has ended."""
        return {}

    def outputs(self, rows: np.ndarray) -> Tensor:
        """The present network's outputs [n, outputs]."""
        return evaluate(self.learner.network, self.data.frames, self.data.stacks[rows])

    def scores(self, outputs: Tensor, columns: np.ndarray, targets: np.ndarray) -> Scores:
        """Score outputs [n, outputs] against each row of targets [scorings, n]."""
        exact, index = outputs.cpu().double(), torch.from_numpy(columns)
        known = torch.from_numpy(np.where(np.isnan(targets), 0.0, targets)).double()
        losses = [self.objective.loss(exact, index, row) for row in known]
        return Scores(
            self.objective.predictions(exact, index).numpy(),
            np.where(np.isnan(targets), np.nan, torch.stack(losses).numpy()),
        )


def jittered(total: int, period: int, seed: int, purpose: str) -> dict[int, int]:
    """One update drawn from each `period`, so as not to lock onto the target refresh.

    Maps each such update to its place in the order.
    """
    starts = np.arange(0, total, period)
    times = 1 + stream(seed, purpose).integers(starts, np.minimum(starts + period, total))
    return {int(update): place for place, update in enumerate(times)}


def evenly(total: int, count: int) -> list[int]:
    """The last update of each of `count` equal parts of training."""
    return sorted({math.ceil(total * part / count) for part in range(1, count + 1)})


def grid(**axes: object) -> pl.DataFrame:
    """Every combination of the axes' values, in the order of a raveled array of that shape."""
    first, *rest = (pl.DataFrame({name: values}) for name, values in axes.items())
    for axis in rest:
        first = first.join(axis, how="cross", maintain_order="left_right")
    return first
