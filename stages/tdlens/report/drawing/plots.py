"""The panels of gain, Δ, scores and rank that several figures share."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from tdlens.report.drawing import offsets
from tdlens.report.drawing.figure import (
    END,
    LINEAR_WITHIN,
    SCORE,
    Layout,
    Panel,
    Series,
    curves,
    dots,
    heat_maps,
    numbers,
    shared_games,
    xy,
)
from tdlens.report.drawing.style import Style, styles_of
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.factors import UNMATCHED, factors
from tdlens.report.loading.gains import Span, mean_gains, settled
from tdlens.report.loading.null import is_own_null, null_of
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Stored, Untestable, updates_of

OFFSET = "offset k (steps)"
NEAR = pl.col("x").abs().is_between(1, 10)
GAIN_DRAWN = (
    "How much one update lowers the TD loss k steps from a sample that it used: the whole curve, "
    "the neighbours alone, and the neighbours as a share of the sample's own gain. The marks on "
    "the right are random transitions of other episodes. The first fifth of training is left out."
)
DELTA_DRAWN = (
    "How far a state's prediction drifts between two updates that use it, through training. In "
    "tabular Q-learning it is always 0. The vertical axis is linear within ±0.001 and logarithmic "
    "beyond, and equal areas of one colour hold equal shares."
)
SCORES_DRAWN = "Training episodes, exploration included, and evaluation episodes at the final ε."
_RANDOM = Style("random play", "#777777", "dotted", "x")
_MERGED = 0.00033
"""The bins of Δ within this of zero are drawn as one; each would be thinner than a line."""
_RANK_MEASURES = {
    "srank": ("features", "srank", "srank of the features", "linear"),
    "centred_srank": (
        "features",
        "Centred srank",
        "srank of centred features",
        "linear",
    ),
    "ratio": ("features", "Singular-value ratio", "σ₁ ÷ σ a fifth of the way down", "log"),
    "loss": ("loss", "Training error", "mean loss", "log"),
    "error": ("exact", "Error to Q*", "root mean square error", "log"),
    "return": ("exact", "Greedy return", "discounted return", "linear"),
    "lyle_rank": ("features", "Lyle's rank", "singular values above the threshold", "linear"),
    "entropy_rank": ("features", "Entropy rank", "exp of the spectrum's entropy", "linear"),
    "dormant": ("features", "Dormant units", "share of hidden units", "linear"),
    "dr3": ("features", "DR3's product", "mean φ(s)·φ(s′)", "log"),
    "dr3_cosine": ("features", "DR3's cosine", "mean cosine of φ(s), φ(s′)", "linear"),
}


def gain_panel(
    arms: Sequence[Arm],
    estimator: str,
    title: str,
    scoring: str = "td",
    peak: bool = True,
    scaled: bool = False,
    span: Span | None = None,
    styles: Sequence[Style] = (),
) -> Panel:
    """Without `peak`, offset 0 is left out; `scaled` divides by each run's own gain at 0."""
    name = "Own" if scoring == "own" else scoring.upper()
    no_null: dict[Stored, str] = {}

    def null_at(run: Stored, k: np.ndarray) -> np.ndarray:
        """At offset 0 and in other episodes it predicts nothing."""
        gains = np.full(len(k), math.nan)
        if len(k) and not is_own_null(run):
            try:
                null = null_of(run, estimator, scoring, span)
                gains[np.isfinite(k)] = np.where(null.offsets == 0, math.nan, null.gains)
                if null.lacking.any():
                    no_null[run] = str(null.why)
            except Untestable as reason:
                no_null[run] = str(reason)
        return gains

    def measure(run: Stored) -> pl.DataFrame:
        scale = m.ratio(1, m.gain(run, estimator, "self", "own", span)) if scaled else 1
        means = mean_gains(run, [span or settled(run)])[0]
        k, gains = means.curve(estimator, scoring, baseline=True)
        shown = (k != 0) | peak
        x, null = offsets.centres(run, k[shown]), null_at(run, k)[shown]
        return pl.DataFrame({"x": x, "y": gains[shown] * scale, "null": null * scale})

    unit = f"{name} gain ÷ own gain at 0" if scaled else f"{name} gain (drop in loss)"
    near = "own gain" if scoring == "own" else f"{name} gain"
    summary = (f"{name} gain at 0", pl.col("x") == 0) if peak else (f"Near {near}", NEAR)
    if scaled:
        summary = (f"As a share of own gain at 0, near {near}", NEAR)
    series = curves(arms, measure, styles)
    note, remark = offsets.note(arms), _without_null(series, no_null)
    return Panel(title, OFFSET, unit, series, "gain", summary=summary, note=note, remark=remark)


def _without_null(series: Sequence[Series], reasons: Mapping[Stored, str]) -> str:
    """For the footer. Its words do not depend on the panel, so that panels share them."""
    runs = (run for one in series if not one.style.shuffled for run in one.sources)
    found = dict.fromkeys(reasons[run] for run in runs if run in reasons)
    return " ".join(f"Where a null is missing, {why}." for why in found)


def unmatched(arms: Sequence[Arm], *names: str) -> str:
    """For the footer, if runs recorded these factors but lack them at some offsets."""
    runs = (run for arm in arms for run in arm.runs if run.has("factors"))
    lacks = ~pl.col("matched") & pl.col("factor").is_in(names)
    lacking = any(len(factors(run).filter(lacks)) for run in runs)
    return f"Some runs are left out at some or all offsets: {UNMATCHED}." if lacking else ""


def three_views(
    arms: Sequence[Arm],
    estimator: str,
    span: Span | None = None,
    styles: Sequence[Style] = (),
    scoring: str = "td",
) -> Layout:
    panel = partial(gain_panel, arms, estimator, scoring=scoring, span=span, styles=styles)
    return Layout(
        [
            panel("TD gain" if scoring == "td" else "Own gain"),
            panel("Neighbours only", peak=False),
            panel("Shape of the curve", peak=False, scaled=True),
        ]
    )


def reach_panel(arms: Sequence[Arm], styles: Sequence[Style] = ()) -> Panel:
    def measure(run: Stored) -> pl.DataFrame:
        curve = factors(run).filter("matched", factor="same_output")
        k = pl.col("offset").cast(pl.Float64).fill_null(float("inf"))
        return offsets.binned(run, xy(curve, k, "value"))

    series, remark = curves(arms, measure, styles), unmatched(arms, "same_output")
    if remark and not any(one.table["x"].abs().is_between(1, 10).any() for one in series):
        return replace(unrelated_reach_panel(arms, styles), remark=remark)
    note = offsets.note(arms)
    return Panel("By offset", OFFSET, "same-output reach", series, "gain", note=note, remark=remark)


def unrelated_reach_panel(arms: Sequence[Arm], styles: Sequence[Style] = ()) -> Panel:
    series = numbers(arms, partial(m.reach, unrelated=True), styles)
    return dots("In other episodes", "same-output reach", series, "Reach to unrelated states")


def _height(delta: pl.Expr) -> pl.Expr:
    """Where a Δ lies on its axis, in decades."""
    scaled = delta / LINEAR_WITHIN
    return (
        pl.when(scaled.abs() <= 1)
        .then(scaled)
        .otherwise(scaled.sign() * (1 + scaled.abs().log10()))
    )


def _delta_cells(run: Stored) -> pl.DataFrame:
    phases = run.trace("delta_sums").select("update", x=pl.col("update").shift(fill_value=0))
    shares = m.delta_shares(run, _MERGED).join(phases, on="update", maintain_order="left")
    width = _height(pl.col("high")) - _height(pl.col("low"))
    return (
        shares.filter(width.is_finite())
        .select("x", x_end="update", y="low", y_end="high", value=pl.col("share") / width)
        .cast(pl.Float64)
    )


def _beyond(run: Stored) -> float:
    """The share of Δ that lies off the plot."""
    bins = run.trace("delta")
    outside = bins.filter((pl.col("low") >= 10) | (pl.col("high") <= -10))
    return m.ratio(float(outside["count"].sum()), float(bins["count"].sum()))


def delta_maps(arms: Sequence[Arm], styles: Sequence[Style] = ()) -> Layout:
    series = heat_maps(arms, _delta_cells, styles)
    panels = [
        Panel(
            one.style.label,
            "updates",
            "Δ",
            [one],
            "heat",
            y_scale="symlog",
            value="share of Δ a decade",
        )
        for one in series
    ]
    if common := shared_games(series):
        panels = [panel.on(common) for panel in panels]
    panels += [
        dots(title, unit, numbers(arms, measure, styles), unit[0].upper() + unit[1:])
        for title, unit, measure in (
            ("Size, after the burn-in", "mean |Δ| ÷ spread of predictions", m.delta_spread),
            ("Lean, after the burn-in", "mean Δ ÷ mean |Δ|", m.delta_lean),
        )
    ]
    off = max((y for s in numbers(arms, _beyond, styles) for y in s.table["y"]), default=0)
    remark = f"Up to {off:.2%} of a run's Δ lies beyond ±10." if off else ""
    return Layout(panels, remark=remark)


def training_scores(run: Stored, clock: str = "step") -> pl.DataFrame:
    episodes = run.trace("episodes")
    total = run.record.settings["steps"] if clock == "step" else updates_of(run)
    return xy(m.binned(episodes, clock, "score", total), clock, "score")


def with_random_play(results: Results, series: list[Series]) -> list[Series]:
    """The curves, and a level line at each of their games' random score."""
    games = {game for one in series for game in one.games}
    runs = [*results.experts.values(), *(run for _, run in results.every_run())]
    played = {run.game: scores for run in runs if len(scores := results.random_scores(run))}
    if not series or not games <= played.keys():
        return series
    rows = pl.concat([one.table for one in series])
    levels = {game: float(scores.mean()) for game, scores in played.items()}
    ends = pl.DataFrame({"x": [0.0, rows["x"].max()]})
    level = (
        rows.select("game", seed=pl.col("seed").min().over("game"))
        .unique(maintain_order=True)
        .join(ends, how="cross", maintain_order="left_right")
        .with_columns(y=pl.col("game").replace_strict(levels))
    )
    return [*series, Series(_RANDOM, level, exact=True)]


def score_panels(
    results: Results, arms: Sequence[Arm], styles: Sequence[Style] = ()
) -> list[Panel]:
    playing = with_random_play(results, curves(arms, training_scores, styles))
    final = with_random_play(results, numbers(arms, m.final_score, styles))
    return [
        Panel("While training", "steps", SCORE, playing, "marked"),
        dots("At the end", SCORE, final, "The final score"),
    ]


def rank_panel(
    arms: Sequence[Arm], styles: Sequence[Style], name: str, clock: str = "updates"
) -> Panel:
    """One measure through training, by `updates`, by `iterations` or by environment `steps`."""
    trace, title, unit, scale = _RANK_MEASURES[name]

    def measure(run: Stored) -> pl.DataFrame:
        settings, x = run.record.settings, pl.col("update")
        if clock == "steps":
            x = settings["warmup"] + x / settings["updates_per_step"]
        elif clock == "iterations":
            # A regression has no iterations; it takes the longest that it is drawn beside.
            x = x / settings.get("target_period", max(arm["target_period"] or 1 for arm in arms))
        return xy(run.trace(trace, name), x, name)

    series = curves(arms, measure, styles)
    summary = (f"{title} at the end", END)
    return Panel(title, clock, unit, series, y_scale=scale, summary=summary)  # type: ignore[arg-type]


def rank_measures(arms: Sequence[Arm], styles: Sequence[Style] = ()) -> Layout:
    names = ("srank", "centred_srank", "ratio", "lyle_rank", "entropy_rank", "dormant")
    styles = styles or styles_of(arms)
    return Layout([rank_panel(arms, styles, name) for name in (*names, "dr3", "dr3_cosine")], 4)
