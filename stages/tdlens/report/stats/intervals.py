"""Student's t intervals over seeds, for verdicts and for the bands of figures alike."""

import math
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtr, stdtrit


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def _mean(values: np.ndarray, axis: int) -> np.ndarray:
    """Of those that are not NaN; NaN if none is."""
    counts = (~np.isnan(values)).sum(axis=axis)
    return np.nansum(values, axis=axis) / np.where(counts, counts, np.nan)


def band(table: pl.DataFrame) -> pl.DataFrame:
    """From `game, seed, x, y` to `x, mean, low, high, runs, seeds`.

    Rows of one seed and x are averaged first, and games weigh equally. The 95% interval is over
    each seed's mean distance from its games' means. It is null where no game has two seeds.
    """
    table = table.filter(pl.col("y").is_finite()).sort("game", "seed", "x", maintain_order=True)
    axes = [np.unique(table[c].to_numpy(), return_inverse=True) for c in ("game", "seed", "x")]
    cell = tuple(places for _, places in axes)
    sums, counts = np.zeros((2, *(len(labels) for labels, _ in axes)))
    np.add.at(sums, cell, table["y"].to_numpy())
    np.add.at(counts, cell, 1)
    values, present = sums / np.where(counts, counts, np.nan), counts > 0
    games = _mean(values, 1)
    # A game's only seed is its mean, and says nothing about the spread.
    repeated = present.sum(axis=1, keepdims=True) > 1
    apart = _mean(np.where(repeated, values - games[:, None], np.nan), 0)
    seeds = (~np.isnan(apart)).sum(axis=0)
    freedom = np.where(seeds > 1, seeds - 1, np.nan)
    half = stdtrit(freedom, 0.975) * np.sqrt(_mean(apart**2, 0) / freedom)
    mean = _mean(games, 0)
    columns = {"x": axes[2][0].astype(float), "mean": mean, "low": mean - half, "high": mean + half}
    columns |= {"runs": present.sum(axis=(0, 1)), "seeds": np.maximum(seeds, 1)}
    return pl.DataFrame(columns).fill_nan(None)


def overall(table: pl.DataFrame, rows: pl.Expr) -> tuple[float, float | None, float | None] | None:
    """The mean `y` of some rows with its interval; None if there are none."""
    means = band(table.filter(rows).with_columns(x=pl.lit(0.0)))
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


def p_value(room: float, deviation: float, count: int) -> float:
    """The least α at which a mean's t interval stays clear of an edge that is `room` away."""
    if not deviation:
        return float(not room)
    return float(2 * stdtr(count - 1, -room / deviation * math.sqrt(count)))


def q_values(p_values: np.ndarray) -> np.ndarray:
    """Benjamini and Hochberg's: the least false discovery rate at which each is a discovery."""
    order = np.argsort(p_values)[::-1]
    scaled = p_values[order] * len(order) / np.arange(len(order), 0, -1)
    return np.minimum.accumulate(scaled)[np.argsort(order)]
