"""Intervals over seeds: the paper's bootstrap for figures, and Student's t for verdicts."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtrit

_RESAMPLES = 2000


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def bootstrap(table: pl.DataFrame) -> pl.DataFrame:
    """From `game, seed, x, y` to `x, mean, low, high, runs`.

    Rows of one seed and x are averaged first. Games weigh equally, and seeds are resampled within
    each. The interval is the 95% percentile one, and null where no game has two seeds.
    """
    table = table.filter(pl.col("y").is_finite()).sort("game", "seed", "x", maintain_order=True)
    xs = np.unique(table["x"].to_numpy())
    rng = np.random.default_rng(0)
    # Row 0 is the sample itself; the others are resamples.
    totals, games = np.zeros((2, 1 + _RESAMPLES, len(xs)))
    runs, most = np.zeros((2, len(xs)), np.int64)
    for rows in table.partition_by("game", maintain_order=True):
        seeds, seed = np.unique(rows["seed"].to_numpy(), return_inverse=True)
        cell = (seed, np.searchsorted(xs, rows["x"].to_numpy()))
        sums, counts = np.zeros((2, len(seeds), len(xs)))
        np.add.at(sums, cell, rows["y"].to_numpy())
        np.add.at(counts, cell, 1)
        draws = rng.multinomial(len(seeds), np.full(len(seeds), 1 / len(seeds)), _RESAMPLES)
        weights = np.vstack([np.ones(len(seeds)), draws])
        drawn = weights @ (counts > 0)
        totals += weights @ (sums / np.maximum(counts, 1)) / np.maximum(drawn, 1)
        games += drawn > 0
        runs += (counts > 0).sum(axis=0)
        most = np.maximum(most, (counts > 0).sum(axis=0))
    means = np.where(games > 0, totals / np.maximum(games, 1), np.nan)
    bounds = np.nanquantile(means[1:], [0.025, 0.975], axis=0) if len(xs) else np.zeros((2, 0))
    low, high = np.where(most > 1, bounds, np.nan)
    columns = {"x": xs.astype(float), "mean": means[0], "low": low, "high": high, "runs": runs}
    return pl.DataFrame(columns).fill_nan(None)


def half_width(deviation: float, count: int) -> float:
    """Of the 95% t interval for a mean of `count` values."""
    return float(stdtrit(count - 1, 0.975)) * deviation / math.sqrt(count)


def student(values: np.ndarray, least_deviation: float = 0.0) -> Interval:
    """The mean with its 95% t interval, which is NaN for a single value."""
    mean = float(values.mean())
    if len(values) < 2:
        return Interval(mean, math.nan, math.nan)
    half = half_width(max(float(values.std(ddof=1)), least_deviation), len(values))
    return Interval(mean, mean - half, mean + half)
