"""Intervals over seeds: the paper's bootstrap for figures, and Student's t for verdicts."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtrit

_RESAMPLES = 2000
_POINTS_AT_ONCE = 256
"""A curve's resamples are held for this many of its points at a time."""


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


class _Game(NamedTuple):
    weights: np.ndarray
    """[1 + resamples, seeds]: how often each seed is drawn."""
    values: np.ndarray
    """[seeds, points]"""
    known: np.ndarray
    """[seeds, points]: which values exist."""


def bootstrap(table: pl.DataFrame) -> pl.DataFrame:
    """From `game, seed, x, y` to `x, mean, low, high, runs`.

    Rows of one seed and x are averaged first. Games weigh equally, and seeds are resampled within
    each. The interval is the 95% percentile one, and null where no game has two seeds.
    """
    table = table.filter(pl.col("y").is_finite()).sort("game", "seed", "x", maintain_order=True)
    xs = np.unique(table["x"].to_numpy())
    rng = np.random.default_rng(0)
    games = []
    runs, most = np.zeros((2, len(xs)), np.int64)
    for rows in table.partition_by("game", maintain_order=True):
        seeds, seed = np.unique(rows["seed"].to_numpy(), return_inverse=True)
        cell = (seed, np.searchsorted(xs, rows["x"].to_numpy()))
        sums, counts = np.zeros((2, len(seeds), len(xs)))
        np.add.at(sums, cell, rows["y"].to_numpy())
        np.add.at(counts, cell, 1)
        draws = rng.multinomial(len(seeds), np.full(len(seeds), 1 / len(seeds)), _RESAMPLES)
        # Row 0 is the sample itself; the others are resamples.
        weights = np.vstack([np.ones(len(seeds)), draws])
        games.append(_Game(weights, sums / np.maximum(counts, 1), counts > 0))
        runs += (counts > 0).sum(axis=0)
        most = np.maximum(most, (counts > 0).sum(axis=0))
    if not (most > 1).any():
        games = [game._replace(weights=game.weights[:1]) for game in games]
    mean, low, high = np.full((3, len(xs)), np.nan)
    parts = np.array_split(np.arange(len(xs)), 1 + len(xs) // _POINTS_AT_ONCE)
    for points in filter(len, parts):
        means = _resampled(games, points)
        mean[points] = means[0]
        if (varied := most[points] > 1).any():
            # The plain quantile is many times faster.
            quantile = np.nanquantile if np.isnan(means).any() else np.quantile
            bounds = quantile(means[1:], [0.025, 0.975], axis=0)
            low[points], high[points] = np.where(varied, bounds, np.nan)
    columns = {"x": xs.astype(float), "mean": mean, "low": low, "high": high, "runs": runs}
    return pl.DataFrame(columns).fill_nan(None)


def _resampled(games: list[_Game], points: np.ndarray) -> np.ndarray:
    """[1 + resamples, points]: the mean over the games whose drawn seeds have each point."""
    totals = np.zeros((len(games[0].weights), len(points)))
    having: int | np.ndarray = 0
    for weights, values, known in games:
        present = known.take(points, axis=1)
        drawn = len(present) if present.all() else weights @ present.astype(float)
        sums = weights @ values.take(points, axis=1)
        sums /= np.maximum(drawn, 1)
        totals += sums
        having = having + (drawn > 0)
    totals /= np.where(having, having, np.nan)
    return totals


def overall(table: pl.DataFrame, rows: pl.Expr) -> tuple[float, float | None, float | None] | None:
    """The mean `y` of some rows with its bootstrap interval; None if there are none."""
    means = bootstrap(table.filter(rows).with_columns(x=pl.lit(0.0)))
    return means.select("mean", "low", "high").row(0) if len(means) else None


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
