"""A run's mean gain over spans of its training.

The gain trace is by far the longest: 7 million rows for 10 million online steps. So one reading
serves many spans, and only their means are kept.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from tdlens.probes.base import BURN_IN
from tdlens.report.loading.stored import Stored, updates_of

Span = tuple[float, float]
"""The updates in (after, until]."""
WHOLE: Span = (0, math.inf)
_CODED = ("estimator", "scored_by")
_ROWS_AT_ONCE = 2**16


class Cells(NamedTuple):
    """Every estimator, scoring and offset, in the order in which a probe writes them.

    The last estimator is `excess`: `step` gain minus the same update's baseline.
    """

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


class _Sums:
    """Kahan's sums, taken in the order of the probes, so that no bit depends on the machine."""

    def __init__(self, cells: Cells) -> None:
        self.cells, width = cells, math.prod(cells.shape)
        self.total, self.lost, self.plain = np.zeros((3, width))
        self.samples = np.zeros(width, np.int64)

    @np.errstate(invalid="ignore")
    def add(self, terms: np.ndarray, samples: np.ndarray) -> None:
        """Both are [probes, cells]. A cell without samples is left as it is."""
        total, lost, present = self.total, self.lost, samples > 0
        whole = np.ravel(present.all(axis=1))
        for place, (term, complete) in enumerate(zip(terms, whole, strict=True)):
            step = term - lost
            reached = total + step
            if complete:
                total, lost = reached, (reached - total) - step
            else:
                np.putmask(lost, present[place], (reached - total) - step)
                np.putmask(total, present[place], reached)
        self.total, self.lost = total, lost
        self.plain += terms.sum(axis=0)
        self.samples += samples.sum(axis=0)

    @np.errstate(invalid="ignore")
    def means(self) -> Means:
        # The correction turns an infinite sum into NaN.
        sums = np.where(np.isfinite(self.plain), self.total, self.plain)
        return Means(self.cells, sums / self.samples, self.samples)


def _means(trace: pl.DataFrame, spans: Iterable[Span]) -> dict[Span, Means]:
    trace = trace if trace["update"].is_sorted() else trace.sort("update", maintain_order=True)
    kinds = [_enum(trace[name]) for name in _CODED]
    low, high = trace.select(low=pl.min("offset"), high=pl.max("offset")).fill_null(0).row(0)
    stored = tuple(kinds[0].categories)
    pooled = stored[-1] == "excess"  # As a published trace is.
    estimators = stored if pooled else (*stored, "excess")
    cells = Cells(estimators, tuple(kinds[1].categories), range(low, high + 1))
    sums = {span: _Sums(cells) for span in spans}
    for rows in _whole_probes(trace.cast(dict(zip(_CODED, kinds, strict=True)))):
        updates, terms, samples = _probes(rows, cells, derive_excess=not pooled)
        for (after, until), running in sums.items():
            if (inside := (after < updates) & (updates <= until)).all():
                running.add(terms, samples)
            elif inside.any():
                running.add(terms[inside], samples[inside])
    return {span: running.means() for span, running in sums.items()}


def _whole_probes(trace: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Slices that never part a probe's gains from its baseline."""
    start = 0
    while start < len(trace):
        end = min(start + _ROWS_AT_ONCE, len(trace))
        end = trace["update"].search_sorted(trace["update"][end - 1], side="right")
        yield trace[start:end]
        start = end


def _enum(column: pl.Series) -> pl.Enum:
    return column.dtype if isinstance(column.dtype, pl.Enum) else pl.Enum(column.unique().sort())


@np.errstate(invalid="ignore")
def _probes(
    rows: pl.DataFrame, cells: Cells, derive_excess: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each probe's update, and [probes, cells] of its summed gains and its samples."""
    estimator, scoring = (rows[name].to_physical().to_numpy() for name in _CODED)
    offset = rows["offset"].fill_null(cells.offsets.stop).to_numpy() - cells.offsets.start
    cell = (estimator.astype(np.int32) * cells.shape[1] + scoring) * cells.shape[2] + offset
    update, gain, count = (rows[name].to_numpy() for name in ("update", "gain", "count"))
    (starts,) = np.nonzero(np.append(True, (cell[1:] <= cell[:-1]) | (update[1:] != update[:-1])))
    shape = (len(starts), math.prod(cells.shape))
    place = np.repeat(np.arange(len(starts)) * shape[1], np.diff(starts, append=len(cell))) + cell
    terms, samples = np.zeros(shape), np.zeros(shape, count.dtype)
    terms.ravel()[place] = np.multiply(gain, count, dtype=np.float64)
    samples.ravel()[place] = count
    if derive_excess and "step" in cells.estimators:
        sums, counts = (array.reshape(-1, *cells.shape) for array in (terms, samples))
        step = cells.estimators.index("step")
        baseline = sums[:, step, :, -1:] / np.maximum(counts[:, step, :, -1:], 1)
        counts[:, -1] = counts[:, step] * (counts[:, step, :, -1:] > 0)
        sums[:, -1] = np.where(counts[:, -1] > 0, sums[:, step] - baseline * counts[:, step], 0)
    return update[starts], terms, samples


@dataclass
class _Known:
    last: float = math.inf
    """The last probe's update, once the trace has been read."""
    means: dict[Span, Means] = field(default_factory=dict)

    def simplest(self, span: Span) -> Span:
        return span[0], math.inf if span[1] >= self.last else span[1]


_KNOWN: WeakKeyDictionary[Stored, _Known] = WeakKeyDictionary()


def settled(run: Stored) -> Span:
    """Training after the burn-in."""
    return BURN_IN * updates_of(run), math.inf


def halves(run: Stored) -> tuple[Span, Span]:
    """The earlier and the later half of that."""
    start, middle, end = updates_of(run) * np.linspace(BURN_IN, 1, 3)
    return (start, middle), (middle, end)


def mean_gains(run: Stored, spans: Iterable[Span]) -> list[Means]:
    """Reads the trace only if one of these spans is new, so ask for them together."""
    known, spans = _KNOWN.setdefault(run, _Known()), list(spans)
    if any(known.simplest(span) not in known.means for span in spans):
        trace = run.trace("gain")
        known.last = trace.select(pl.max("update")).item()
        # The claims and tables need these of most runs.
        wanted = {known.simplest(span) for span in (*spans, WHOLE, settled(run), *halves(run))}
        known.means |= _means(trace, wanted - known.means.keys())
    return [known.means[known.simplest(span)] for span in spans]
