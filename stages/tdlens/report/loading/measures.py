"""From one run's traces to its curves and numbers. Means leave out the burn-in."""

import math
from copy import copy
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from tdlens.measures import delta as delta_equations
from tdlens.measures import gain as gain_equations
from tdlens.probes.base import NEAR
from tdlens.report.loading.factors import by_offset, factors
from tdlens.report.loading.gains import Span, mean_gains, settled
from tdlens.report.loading.null import NullRun, is_own_null, null_of
from tdlens.report.loading.readings import (
    LAST_PROBE,
    PROBES,
    STATES,
    Reading,
    Term,
    finished,
    same,
    terms_of,
)
from tdlens.report.loading.stored import Scalar, Stored, Untestable, updates_of

_K = pl.col("offset")
BANDS = {
    "self": [0],
    "close": [-2, -1, 1, 2],
    "near": [*range(-NEAR, 0), *range(1, NEAR + 1)],
    "future": [*range(1, NEAR + 1)],
    "past": [*range(-NEAR, 0)],
    "far": [*range(-30, -NEAR), *range(NEAR + 1, 31)],
}
_NEAR = _K.is_in(BANDS["near"])
LAST_UPDATE = pl.col("update") == pl.col("update").max()
_LATE = 0.8
"""The share of training after which it is late."""


def pooled(table: pl.DataFrame, keys: list[str], *values: str) -> pl.DataFrame:
    """The mean of each of `values` over all counted samples, for each key."""
    count = pl.col("count").cast(pl.Int64)
    # Polars' grouped sums are repeatable only on sorted rows, grouped in order.
    groups = table.sort(keys, maintain_order=True).group_by(keys, maintain_order=True)
    return groups.agg((pl.col(values).cast(pl.Float64) * count).sum() / count.sum(), count.sum())


def mean_of(table: pl.DataFrame, value: str) -> float:
    return float(table[value].to_numpy().mean()) if len(table) else math.nan


def ratio(numerator: float, denominator: float) -> float:
    """NaN unless the denominator, a scale, is positive."""
    return numerator / denominator if denominator > 0 else math.nan


def after_burn_in(run: Stored, trace: str, *needed: str) -> pl.DataFrame:
    return run.trace(trace, *needed).filter(pl.col("update") > settled(run)[0])


def gain_table(run: Stored, span: Span | None = None) -> pl.DataFrame:
    """Mean gain by estimator, scoring and offset, over the probes of a span."""
    return mean_gains(run, [span or settled(run)])[0].table()


def gain(
    run: Stored, estimator: str, band: str, scoring: str = "td", span: Span | None = None
) -> float:
    """A band's mean gain. Of a `NullRun`, its null, which takes the gain at 0 as measured."""
    if isinstance(run, NullRun):
        read = gain if band == "self" or is_own_null(run) else null_gain
        return read(run.real, estimator, band, scoring, span)
    offsets, gains = mean_gains(run, [span or settled(run)])[0].curve(estimator, scoring)
    return _mean_gain(run, gains[_within(offsets, band)], band)


def null_gain(
    run: Stored, estimator: str, band: str, scoring: str = "td", span: Span | None = None
) -> float:
    """What `gain` would be if the run had nothing left to learn."""
    null = null_of(run, estimator, scoring, span)
    if null.lacking[inside := _within(null.offsets, band)].any():
        raise copy(null.why)  # Raised itself, it would keep the frames of every caller.
    return _mean_gain(run, null.gains[inside], band)


def _within(offsets: np.ndarray, band: str) -> np.ndarray:
    return (offsets[:, None] == BANDS[band]).any(axis=1)


def _mean_gain(run: Stored, gains: np.ndarray, band: str) -> float:
    value = float(gains.mean()) if len(gains) else math.nan
    return Reading(value, terms_of(run, "gain", "gain") | _window(run, band))


def _window(run: Stored, band: str) -> dict[Term, Any]:
    """A short window cuts a band off."""
    covered = min(run.setting("window"), max(map(abs, BANDS[band])))
    return {same("window", f"the {band} offsets"): covered}


def shape(
    run: Stored, estimator: str, band: str, scoring: str = "td", span: Span | None = None
) -> float:
    """A band's mean gain, over the mean `own` gain at offset 0."""
    own = gain(run, estimator, "self", "own", span)
    return Reading(ratio(gain(run, estimator, band, scoring, span), own), _window(run, band))


def beyond_null(run: Stored, estimator: str, band: str, scoring: str = "td") -> float:
    """A band's mean gain minus its null, over the mean `own` gain at offset 0."""
    rest = gain(run, estimator, band, scoring) - null_gain(run, estimator, band, scoring)
    return Reading(ratio(rest, gain(run, estimator, "self", "own")), _window(run, band))


def gain_of(estimator: str, band: str, scoring: str = "td") -> Scalar:
    return partial(gain, estimator=estimator, band=band, scoring=scoring)


def shape_of(estimator: str, band: str, scoring: str = "td") -> Scalar:
    return partial(shape, estimator=estimator, band=band, scoring=scoring)


def phases(run: Stored, count: int = 10) -> list[Span]:
    """Equal parts of all of training, none shorter than the period of the gain probe."""
    total, period = updates_of(run), run.record.settings["gain_period"]
    width = period * math.ceil(total / period / count) if period else total
    spans: list[Span] = [(start, min(start + width, total)) for start in range(0, total, width)]
    mean_gains(run, spans)  # One reading serves them all.
    return spans


def reach(run: Stored, unrelated: bool = False) -> float:
    """Same-output reach: near, or on states of other episodes."""
    if (curve := factors(run).filter(factor="same_output")).is_empty():
        raise Untestable("its runs did not record `same_output`")
    rows = curve.filter(_K.is_null()) if unrelated else by_offset(run, "same_output").filter(_NEAR)
    return Reading(
        mean_of(rows.drop_nulls("value"), "value"), {} if unrelated else _window(run, "near")
    )


def centred_reach(run: Stored) -> float:
    """Near reach, once the shift that all states share is taken off."""
    unrelated = reach(run, unrelated=True)
    return Reading(gain_equations.centred_reach(reach(run), unrelated), _window(run, "near"))


def undisturbed(run: Stored) -> pl.DataFrame:
    """`lasting`, less each minibatch whose targets or weights were replaced meanwhile."""
    probes, settings = run.trace("lasting"), run.record.settings
    first = pl.col("update") - 1
    periods = ("target_period", "reset_period", "intervention_period")
    for period in filter(None, map(settings.get, periods)):
        probes = probes.filter(first // period == (first + settings["lasting_lag"]) // period)
    return probes


def lasting_gain(run: Stored) -> float:
    probes = undisturbed(run).filter(pl.col("update") > settled(run)[0], scored_by="td")
    value = mean_of(pooled(probes, ["scored_by"], "gain"), "gain")
    return Reading(value, terms_of(run, "lasting", "gain"))


def _settled_deltas(run: Stored) -> pl.DataFrame:
    """The phases that begin after the burn-in; or the last, if none does."""
    begins = pl.col("update").shift(fill_value=0)
    return run.trace("delta_sums").filter((begins >= settled(run)[0]) | LAST_UPDATE)


def delta_spread(run: Stored) -> float:
    """Mean |Δ| over the predictions' standard deviation, which is taken within each phase."""
    sums = _settled_deltas(run)
    columns = (sums[name].to_numpy() for name in ("prediction", "prediction_squared", "samples"))
    spread = delta_equations.spread(*columns)
    return ratio(ratio(math.fsum(sums["delta_abs"]), math.fsum(sums["revisits"])), spread)


def delta_lean(run: Stored) -> float:
    """Mean Δ over mean |Δ|: 1 if predictions only ever rise between visits."""
    sums = _settled_deltas(run)
    return ratio(math.fsum(sums["delta"]), math.fsum(sums["delta_abs"]))


def delta_shares(run: Stored, merged: float = 0) -> pl.DataFrame:
    """Each phase's histogram of Δ, as shares. The bins within ±`merged` become one."""
    count, low, high = pl.col("count"), pl.col("low"), pl.col("high")
    place = pl.when((low < -merged) | (high > merged)).then(low).alias("bin")
    bins = run.trace("delta").group_by("update", place, maintain_order=True)
    summed = bins.agg(low.min(), high.max(), count.sum()).drop("bin")
    return summed.with_columns(share=count / count.sum().over("update"))


def probed(run: Stored, trace: str, column: str) -> tuple[pl.DataFrame, dict[Term, Any]]:
    """A column's mean `value` at each `update`, and how it was measured."""
    table, terms = run.trace(trace, "update", column), terms_of(run, trace, column)
    if len(table):
        last = table.filter(LAST_UPDATE).row(0, named=True)
        terms[LAST_PROBE] = _shortfall(run, last["update"])
        # A classifier's states are its whole dataset, whose size an arm may mean to change.
        if isinstance(last.get("states"), int) and trace != "classification":
            terms[STATES] = last["states"]
    value = pl.col(column).cast(pl.Float64).fill_null(math.nan)
    return pooled(table.select("update", value=value, count=1), ["update"], "value"), terms


def _shortfall(run: Stored, last: int) -> str:
    """A run that was cut short may have been last probed long before it stopped."""
    if finished(run) or last == updates_of(run):
        return "at the end"
    return f"at {last:,}"


def at_the_end(probes: pl.DataFrame, terms: dict[Term, Any]) -> Reading:
    """Beside it, the median of the other late probes, which one odd probe cannot move."""
    update = pl.col("update")
    others = probes.filter(update >= (_LATE * update.max()).floor(), ~LAST_UPDATE)["value"]
    earlier = float(np.median(others.to_numpy())) if len(others) else None
    return Reading(mean_of(probes.filter(LAST_UPDATE), "value"), terms, earlier)


def final(run: Stored, trace: str, column: str, until: float = math.inf) -> float:
    """A trace's value at its last update, or at the last up to `until`."""
    probes, terms = probed(run, trace, column)
    return at_the_end(probes.filter(pl.col("update") <= until), terms)


def settled_mean(run: Stored, trace: str, column: str) -> float:
    """Its mean over the probes after the burn-in."""
    probes, terms = probed(run, trace, column)
    probes = probes.filter(pl.col("update") > settled(run)[0])
    return Reading(mean_of(probes, "value"), terms | {PROBES: len(probes)})


def final_feature(column: str) -> Scalar:
    return partial(final, trace="features", column=column)


def late_interference(run: Stored, column: str = "product", of: str = "loss") -> float:
    """Over the last fifth of training."""
    late = pl.col("update") > _LATE * pl.col("update").max()
    rows = run.trace("interference").filter(late, of=of)
    terms = terms_of(run, "interference", column) | {PROBES: len(rows)}
    return Reading(mean_of(rows, column), terms)


def churn(run: Stored) -> float:
    return mean_of(after_burn_in(run, "churn"), "churn")


final_srank = final_feature("srank")
final_gap = partial(final, trace="held_out", column="gap")
final_score = partial(final, trace="evaluations", column="score")


def late_loss(run: Stored, span: Span | None = None) -> float:
    """The mean training loss over the last fifth of the updates, or over a span."""
    update = pl.col("update")
    rows = update.is_between(*span, closed="right") if span else update > _LATE * update.max()
    late = run.trace("loss").filter(rows)
    return Reading(np.average(late["loss"], weights=late["count"]), terms_of(run, "loss", "loss"))


def binned(table: pl.DataFrame, clock: str, value: str, total: int, bins: int = 10) -> pl.DataFrame:
    """The mean of `value` in each equal part of `total` that has a row, at that part's end."""
    end = (pl.col(clock) * bins / total).ceil() * total / bins
    return pooled(table.select(end, value, count=1), [clock], value)


def scores(expert: Stored, player: str) -> np.ndarray:
    """The evaluation scores of `expert` or `random` play."""
    return expert.trace("scores").filter(player=player)["score"].to_numpy()
