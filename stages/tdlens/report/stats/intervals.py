"""Student's t intervals over seeds, for verdicts and for the bands of figures alike."""

from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtr, stdtrit


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


class Estimate(NamedTuple):
    """A mean over games and seeds. Each field is a number, or an array of them."""

    mean: Any
    error: Any
    """The mean's standard error."""
    seeds: Any
    """The fewest that any game has. That game may hold most of the noise, so they set Student's t.

    With one, there is no interval.
    """

    @property
    def half_width(self) -> Any:
        """Of the 95% interval."""
        half = stdtrit(self.seeds - 1, 0.975) * self.error
        return half if half.ndim else float(half)

    @property
    def interval(self) -> Interval:
        return Interval(self.mean, self.mean - self.half_width, self.mean + self.half_width)

    @property
    def room_needed(self) -> Any:
        """How far from an edge the mean must lie, for at most 5% of verdicts to be false.

        A few seeds often miss a long tail, and then agree on a wrong mean. They cannot show that
        they have, so this always allows for it. The curve is fitted to simulated gamma noise of
        skewness 1.4, with which the interval alone errs 8% of the time.
        """
        return self.half_width * (1 + 2.7 / (self.seeds + 4.5))

    def p_value(self, room: float) -> float:
        """The least α at which the t interval stays clear of an edge that is `room` away."""
        if not self.error:
            return float(not room)
        return float(2 * stdtr(self.seeds - 1, -room / self.error))


@np.errstate(invalid="ignore", divide="ignore")
def estimate(values: np.ndarray) -> Estimate:
    """From [games, seeds, ...], with NaN where there is no run. Games weigh equally.

    A seed's games may share luck, so their parts of the error are added before they are squared.
    If all games have the same seeds, this is the usual error of the seeds' means over games.
    """
    counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
    means = np.nansum(values, axis=1, keepdims=True) / counts
    games = (counts > 0).sum(axis=(0, 1))
    parts = np.nansum((values - means) / np.sqrt(counts * (counts - 1)), axis=0)
    fewest = counts.min(axis=(0, 1), where=counts > 0, initial=values.shape[1])
    error = np.sqrt((parts**2).sum(axis=0))
    return Estimate(np.nansum(means, axis=(0, 1)) / games, error / games, fewest)


def band(table: pl.DataFrame) -> pl.DataFrame:
    """From `game, seed, x, y` to `x, mean, low, high, runs, seeds`.

    Rows of one seed and x are averaged first. The interval is null where a game has only one seed.
    """
    x, interval, seeds = _by_point(table, table["x"].to_numpy())
    columns = {"x": x.astype(float), **interval._asdict()}
    columns |= {"runs": seeds.sum(axis=0), "seeds": seeds.max(axis=0, initial=1)}
    return pl.DataFrame(columns, nan_to_null=True)


def overall(table: pl.DataFrame, rows: pl.Expr) -> Interval | None:
    """The mean `y` of some rows with its interval; None if there are none."""
    table = table.filter(rows)
    x, interval, _ = _by_point(table, np.zeros(len(table)))
    return Interval(*np.ravel(interval).tolist()) if len(x) else None


def _by_point(table: pl.DataFrame, x: np.ndarray) -> tuple[np.ndarray, Interval, np.ndarray]:
    """Each x at which `y` is finite, the intervals there, and [games, x] of their seeds."""
    y, names = table["y"].to_numpy(), table["game"].to_list()
    places = {name: place for place, name in enumerate(sorted(set(names)))}
    game, known = np.array([*map(places.get, names)], int), np.isfinite(y)
    axes = [np.unique(v[known], return_inverse=True) for v in (game, table["seed"].to_numpy(), x)]
    cell = tuple(places for _, places in axes)
    sums, counts = np.zeros((2, *(len(labels) for labels, _ in axes)))
    np.add.at(sums, cell, y[known])
    np.add.at(counts, cell, 1)
    interval = estimate(sums / np.where(counts, counts, np.nan)).interval
    return axes[2][0], interval, (counts > 0).sum(axis=1)


def student(values: np.ndarray) -> Interval:
    """The mean with its 95% t interval, which is NaN for a single value."""
    return Interval(*map(float, estimate(values[None]).interval))


def q_values(p_values: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's: the least false discovery rate at which each is a discovery."""
    order = np.argsort(p_values)[::-1]
    scaled = p_values[order] * len(order) / np.arange(len(order), 0, -1)
    return np.minimum.accumulate(scaled)[np.argsort(order)]
