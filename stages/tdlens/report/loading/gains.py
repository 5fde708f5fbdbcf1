"""A run's mean gain over spans of its training.

The gain trace is by far the longest: 7 million rows for 10 million online steps. So one reading
serves many spans, and only their means are kept.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from tdlens.report.loading.results import Stored

Span = tuple[float, float]
"""The updates in (after, until]."""
WHOLE: Span = (0, math.inf)
SETTLING = 0.1
"""The share of training that G16 leaves out: the paper excepts "the first few iterations"."""


class Cells(NamedTuple):
    """Every estimator, scoring and offset, in the order in which a probe writes them."""

    estimators: tuple[str, ...]
    scorings: tuple[str, ...]
    offsets: range
    """The baseline follows these."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return len(self.estimators), len(self.scorings), len(self.offsets) + 1


class Means(NamedTuple):
    """A span's mean gain in each cell, and the samples behind it. A cell may have none."""

    cells: Cells
    gain: np.ndarray
    samples: np.ndarray

    def table(self) -> pl.DataFrame:
        """The cells that have samples; the baseline has a null offset, and leads its curve."""
        labels, order = _labels(self.cells)
        values = labels.with_columns(gain=self.gain[order], count=self.samples[order])
        return values.filter(self.samples[order] > 0)

    def curve(
        self, estimator: str, scoring: str, baseline: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The offsets that have samples, and their gains. The baseline's offset is infinite."""
        cells = self.cells
        if estimator not in cells.estimators or scoring not in cells.scorings:
            return np.zeros(0), np.zeros(0)
        row = (cells.estimators.index(estimator), cells.scorings.index(scoring))
        offsets = np.append(np.arange(cells.offsets.start, cells.offsets.stop), math.inf)
        known = self.samples.reshape(cells.shape)[row] > 0
        known[-1] &= baseline
        return offsets[known], self.gain.reshape(cells.shape)[row][known]


@cache
def _labels(cells: Cells) -> tuple[pl.DataFrame, np.ndarray]:
    """The rows of `Means.table`, and each one's cell."""
    rows = [
        (estimator, scoring, offset)
        for estimator in cells.estimators
        for scoring in cells.scorings
        for offset in (None, *cells.offsets)
    ]
    schema = {"estimator": pl.String, "scored_by": pl.String, "offset": pl.Int16}
    order = np.roll(np.arange(len(rows)).reshape(cells.shape), 1, axis=2).ravel()
    return pl.DataFrame(rows, schema, orient="row"), order


class _Probes(NamedTuple):
    """A gain trace as arrays [probes, cells]. A cell that a probe lacks has no samples."""

    cells: Cells
    updates: np.ndarray
    gain: np.ndarray
    samples: np.ndarray

    @classmethod
    def of(cls, trace: pl.DataFrame) -> Self:
        (estimators, estimator), (scorings, scoring) = map(
            _coded, (trace["estimator"], trace["scored_by"])
        )
        low, high = trace.select(low=pl.min("offset"), high=pl.max("offset")).fill_null(0).row(0)
        cells = Cells(estimators, scorings, range(low, high + 1))
        cell = estimator.astype(np.int32) * len(scorings) + scoring
        cell *= cells.shape[2]
        cell += (trace["offset"] - low).fill_null(len(cells.offsets)).to_numpy()
        update = trace["update"].to_numpy()
        fresh = np.append(True, (cell[1:] <= cell[:-1]) | (update[1:] != update[:-1]))
        (starts,) = np.nonzero(fresh)
        updates, width = update[starts], math.prod(cells.shape)
        del update
        place = np.repeat(np.arange(len(starts)) * width, np.diff(starts, append=len(cell)))
        place += cell

        def spread(column: str) -> np.ndarray:
            values = trace[column].to_numpy()
            array = np.zeros(len(starts) * width, values.dtype)
            array[place] = values
            return array.reshape(-1, width)

        return cls(cells, updates, spread("gain"), spread("count"))

    def means(self, after: float, until: float) -> Means:
        """By Kahan's sum in the order of the probes, so that no bit depends on the machine."""
        (inside,) = np.nonzero((after < self.updates) & (self.updates <= until))
        total, lost, plain = np.zeros((3, self.gain.shape[1]))
        counted = np.zeros(len(total), np.int64)
        with np.errstate(invalid="ignore"):
            for block in np.array_split(inside, 1 + len(inside) // 256):
                samples = self.samples[block]
                terms = self.gain[block].astype(np.float64) * samples
                for term, present in zip(terms, samples > 0, strict=True):
                    step = term - lost
                    reached = total + step
                    np.putmask(lost, present, (reached - total) - step)
                    np.putmask(total, present, reached)
                plain += terms.sum(axis=0)
                counted += samples.sum(axis=0)
            # The correction would turn an infinite sum into NaN.
            return Means(self.cells, np.where(np.isfinite(plain), total, plain) / counted, counted)


def _coded(column: pl.Series) -> tuple[tuple[str, ...], np.ndarray]:
    """A column's names in sorted order, and each row's place among them."""
    kind = column.dtype if isinstance(column.dtype, pl.Enum) else pl.Enum(column.unique().sort())
    return tuple(kind.categories), column.cast(kind).to_physical().to_numpy()


@dataclass
class _Known:
    last: float = math.inf
    """The last probe's update, once the trace has been read."""
    means: dict[Span, Means] = field(default_factory=dict)

    def simplest(self, span: Span) -> Span:
        return span[0], math.inf if span[1] >= self.last else span[1]


_KNOWN: WeakKeyDictionary[Stored, _Known] = WeakKeyDictionary()


def halves(run: Stored, since: float = 0) -> tuple[Span, Span]:
    """The earlier and the later half of training, after a share of it is left out."""
    start, middle, end = run.record.results["updates"] * np.linspace(since, 1, 3)
    return (start, middle), (middle, end)


def mean_gains(run: Stored, spans: Iterable[Span]) -> list[Means]:
    """Reads the trace only if one of these spans is new, so ask for them together."""
    known, spans = _KNOWN.setdefault(run, _Known()), list(spans)
    if any(known.simplest(span) not in known.means for span in spans):
        probes = _Probes.of(run.trace("gain"))
        known.last = float(probes.updates.max())
        # The claims need these three of most runs.
        for span in map(known.simplest, (*spans, WHOLE, *halves(run, SETTLING))):
            if span not in known.means:
                known.means[span] = probes.means(*span)
    return [known.means[known.simplest(span)] for span in spans]
