"""Gain by distance in RAM and in value (figure 7), and in features (figure 8)."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from tdlens.envs.ram import ANNOTATED
from tdlens.papers.arms import ADAPTIVE, ONE_STEP, pooled_evaluation
from tdlens.papers.ways import SAME_CURVE, SHAPE
from tdlens.report.declare import RELATIVE, claim, figure
from tdlens.report.drawing.figure import Layout, Panel, curves, dots, numbers, quote, xy
from tdlens.report.drawing.style import Style, styles_of
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Stored
from tdlens.report.stats.effects import Effect, mean, relative
from tdlens.report.stats.verdicts import below, within

_FEWEST = 20
"""Test transitions that a run needs in a bin of distance, for that bin to be drawn."""
_LOW, _HIGH = pl.col("low"), pl.col("high")
_MIDDLE = (pl.when(_LOW == 0).then(_HIGH / 2).when(_HIGH.is_infinite()).then(_LOW * 1.5)).otherwise(
    (_LOW * _HIGH).sqrt()
)
_DISTANCES = {
    "ram": "L1 distance of RAM (byte values)",
    "value": "distance of predicted values",
    "feature": "cosine distance of features",
}
_TESTED = (
    "TD gain on random transitions, by their distance from the nearest state of the minibatch. "
    f"A run enters a bin if it has {_FEWEST} or more transitions there."
)


def distance_bins(run: Stored, metric: str) -> pl.DataFrame:
    """A run of the first release has them for all of training only."""
    bins = run.trace("distance").filter(metric=metric)
    if "settled_count" in bins:
        bins = bins.with_columns(**{c: f"settled_{c}" for c in ("count", "gain", "distance")})
    return bins.filter(pl.col("count") > 0)


def distance_contrast(run: Stored, metric: str) -> float:
    """Gain in the nearer half of the test transitions minus the farther, over `own` gain at 0."""
    if (bins := distance_bins(run, metric)).is_empty():
        return math.nan
    counts, gains = bins["count"].to_numpy(), bins["gain"].to_numpy()
    half = counts.sum() / 2
    nearer = np.clip(half - (np.cumsum(counts) - counts), 0, counts)
    return m.ratio(float((2 * nearer - counts) @ gains / half), m.gain(run, "step", "self", "own"))


def feature_distance(run: Stored) -> float:
    return m.mean_of(m.pooled(distance_bins(run, "feature"), ["metric"], "distance"), "distance")


def _by_distance(arms: list[Arm], styles: list[Style], metric: str, title: str) -> list[Panel]:
    """The panel, and the contrast that the caption quotes."""

    def measure(run: Stored) -> pl.DataFrame:
        bins = distance_bins(run, metric).filter(pl.col("count") >= _FEWEST)
        return xy(bins, _MIDDLE, "gain")

    series, unit = curves(arms, measure, styles), "TD gain (drop in loss)"
    contrast = numbers(arms, partial(distance_contrast, metric=metric), styles)
    words = f"By {metric}, the nearer half's gain minus the farther's, over own gain at 0,"
    panel = Panel(title, _DISTANCES[metric], unit, series, "marked", x_scale="log")
    return [panel, quote(words, contrast)]


@figure(
    "fig07_gain_by_distance",
    ("evaluation", "supervised"),
    "Figure 7. Gain by distance in RAM and in value",
    _TESTED,
    "Gain stays near 0 at any RAM distance. By value, only the very closest states stand out.",
)
def figure_7(results: Results) -> Layout:
    groups = {
        "policy evaluation": pooled_evaluation(results),
        "Monte-Carlo": results.arms("supervised", objective="mc"),
    }
    panels = []
    for words, arms in groups.items():
        for metric, name in (("ram", "RAM"), ("value", "Value")):
            styles = styles_of(arms, by_objective=True)
            panels += _by_distance(arms, styles, metric, f"{name}: {words}")
    by_ram = [panel for panel in panels if panel.x == _DISTANCES["ram"]]
    bare = sorted({g for p in by_ram for s in p.series for g in s.games} - ANNOTATED.keys())
    remark = f"Without RAM annotations, so using all 128 bytes: {', '.join(bare)}." if bare else ""
    return Layout(panels, 2, remark)


def _noted(effect: Effect) -> Effect:
    if all("settled_count" in run.trace("distance") for arm in effect.arms for run in arm.runs):
        return effect
    return replace(effect, notes=("Its runs did not record distances apart from the burn-in.",))


@claim("G14a", within(SAME_CURVE), figure_7, f"nearer minus farther half, {SHAPE}")
def by_ram(results: Results) -> Effect:
    """Distance in RAM says little about gain."""
    arms = results.pool("evaluation", ONE_STEP, ADAPTIVE)
    return _noted(mean(arms, partial(distance_contrast, metric="ram")))


@claim("G14b", within(SAME_CURVE), figure_7, f"nearer minus farther half, {SHAPE}")
def by_value(results: Results) -> Effect:
    """Distance in value says little about gain."""
    arms = results.pool("evaluation", ONE_STEP, ADAPTIVE)
    return _noted(mean(arms, partial(distance_contrast, metric="value")))


@figure(
    "fig08_gain_by_features",
    ("evaluation",),
    "Figure 8. Gain by distance in features",
    f"{_TESTED} The objective is Q-learning, and the features are the last hidden layer's.",
    "A slight dependence on distance. Under SGD, many states have nearly the same features.",
)
def figure_8(results: Results) -> Layout:
    arms = results.arms("evaluation", objective="q_learning")

    def shares(run: Stored) -> pl.DataFrame:
        bins = distance_bins(run, "feature")
        return xy(bins, _MIDDLE, pl.col("count") / pl.col("count").sum())

    gain, contrast = _by_distance(arms, styles_of(arms), "feature", "Gain")
    spread = replace(gain, title="Where states lie", y="share of test transitions")
    mean = dots("Mean", gain.x, numbers(arms, feature_distance), "The mean cosine distance")
    return Layout([gain, replace(spread, series=curves(arms, shares)), contrast, mean])


@claim("G22a", below(), figure_8, f"{RELATIVE} of cosine distance")
def sgd_against_adam(results: Results) -> Effect:
    """Features are more alike under SGD than under Adam."""
    pair = results.grid("evaluation", ["q_learning"], ["sgd", "adam"])
    return _noted(relative(*(Effect.of(arm, feature_distance) for arm in pair)))


@claim("G22b", below(), figure_8, f"{RELATIVE} of cosine distance")
def sgd_against_rmsprop(results: Results) -> Effect:
    """Features are more alike under SGD than under RMSProp."""
    pair = results.grid("evaluation", ["q_learning"], ["sgd", "rmsprop"])
    return _noted(relative(*(Effect.of(arm, feature_distance) for arm in pair)))
