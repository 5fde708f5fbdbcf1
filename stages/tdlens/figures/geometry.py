"""Gain by distance (figures 7 and 8), spectra (9 and 10) and gradient cosines (12 and 13)."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from tdlens.analysis import measures as m
from tdlens.analysis.arms import pooled_evaluation
from tdlens.analysis.results import Arm, Results, Stored
from tdlens.envs.ram import ANNOTATED
from tdlens.figures.gain import NEAR, OFFSET, control_beside_evaluation
from tdlens.figures.spec import Figure, Layout, Panel, columns, curves, number, xy
from tdlens.figures.style import Look, looks

_FEWEST = 20
"""Test transitions that a run needs in a bin of distance, for that bin to be drawn."""
_LOW, _HIGH, _ALL = pl.col("low"), pl.col("high"), pl.lit(True)
_MIDDLE = (pl.when(_LOW == 0).then(_HIGH / 2).when(_HIGH.is_infinite()).then(_LOW * 1.5)).otherwise(
    (_LOW * _HIGH).sqrt()
)
_DISTANCES = {
    "ram": "L1 distance of RAM (byte values)",
    "value": "distance of predicted values",
    "feature": "cosine distance of features",
}


def _by_distance(
    arms: Sequence[Arm], styles: Sequence[Look], metric: str, title: str
) -> tuple[Panel, Panel]:
    """The panel, and the contrast that the caption quotes."""

    def measure(run: Stored) -> pl.DataFrame:
        bins = run.trace("distance").filter(pl.col("count") >= _FEWEST, metric=metric)
        return xy(bins, _MIDDLE, "gain")

    series, unit = curves(arms, measure, styles), "TD gain (drop in loss)"
    contrast = curves(arms, number(partial(m.distance_contrast, metric=metric)), styles)
    words = f"By {metric}, the nearer half's gain minus the farther's, over own gain at 0,"
    return (
        Panel(title, _DISTANCES[metric], unit, series, "marked", x_scale="log"),
        Panel("", "", "", contrast, summary=(words, _ALL)),
    )


def _ram_and_value(results: Results) -> Layout:
    groups = {
        "policy evaluation": pooled_evaluation(results),
        "Monte-Carlo": results.arms("supervised", objective="mc"),
    }
    panels, quoted = [], []
    for words, arms in groups.items():
        for metric, name in (("ram", "RAM"), ("value", "Value")):
            styles = looks(arms, by_objective=True)
            panel, contrast = _by_distance(arms, styles, metric, f"{name}: {words}")
            panels.append(panel)
            quoted.append(contrast)
    bare = sorted({g for p in panels for s in p.series for g in s.games} - ANNOTATED.keys())
    remark = f"Without RAM annotations, so using all 128 bytes: {', '.join(bare)}." if bare else ""
    return Layout(panels, 2, quoted, remark)


def _by_features(results: Results) -> Layout:
    arms = results.arms("evaluation", objective="q_learning")

    def shares(run: Stored) -> pl.DataFrame:
        bins = run.trace("distance").filter(metric="feature")
        return xy(bins, _MIDDLE, pl.col("count") / pl.col("count").sum())

    gain, contrast = _by_distance(arms, looks(arms), "feature", "Gain")
    spread = replace(gain, title="Where states lie", y="share of test transitions")
    mean = curves(arms, number(m.feature_distance))
    return Layout(
        [gain, replace(spread, series=curves(arms, shares))],
        quoted=[contrast, Panel("", "", "", mean, summary=("The mean cosine distance", _ALL))],
    )


def _spectra(arms: Sequence[Arm], styles: Sequence[Look], early: bool) -> tuple[Panel, Panel]:
    series = curves(arms, lambda run: xy(m.weight_spectrum(run, early), "index", "value"), styles)
    spread = curves(arms, number(partial(m.spectrum_spread, early=early)), styles)
    when = f"After {arms[0]['snapshot_update']:,} updates" if early and arms else "At the end"
    return (
        Panel(when, "index", "singular value of the weights", series, y_scale="log"),
        Panel("", "", "", spread, summary=(f"{when}, their standard deviation", _ALL)),
    )


def _early_spectra(results: Results) -> Layout:
    arms, styles = control_beside_evaluation(results)
    if not arms:
        styles = looks(arms := results.arms("evaluation"))
    panels, quoted = zip(*(_spectra(arms, styles, early) for early in (True, False)), strict=True)
    return Layout(list(panels), quoted=list(quoted))


def _lambda_spectra(results: Results) -> Layout:
    arms = results.arms("td_lambda")
    panel, spread = _spectra(arms, looks(arms), early=False)
    return Layout([panel], quoted=[spread])


def _cosine_by_offset(results: Results) -> Layout:
    series = curves(results.arms("td_lambda"), columns("cosine_by_offset", "offset", "cosine"))
    summary = ("The near cosine", NEAR)
    return Layout([Panel("", OFFSET, "cosine of loss gradients", series, "gain", summary=summary)])


def _cosine_pairs(results: Results) -> Layout:
    def density(run: Stored) -> pl.DataFrame:
        share = pl.col("count") / pl.col("count").sum()
        return xy(run.trace("cosine_pairs"), (_LOW + _HIGH) / 2, share / (_HIGH - _LOW))

    arms, name = results.arms("td_lambda"), "cosine of loss gradients"
    means = curves(arms, number(m.pair_cosine))
    return Layout(
        [
            Panel("Distribution", name, "density", curves(arms, density)),
            Panel("Mean", name, "", means, "dots", summary=("The mean cosine", _ALL)),
        ]
    )


_TESTED = (
    "TD gain on random transitions, by their distance from the nearest state of the minibatch. "
    f"A run enters a bin if it has {_FEWEST} or more transitions there."
)

FIGURES = [
    Figure(
        "fig07_gain_by_distance",
        ("evaluation", "supervised"),
        "Figure 7. Gain by distance in RAM and in value",
        _TESTED,
        "Gain stays near 0 at any RAM distance. By value, only the very closest states stand out.",
        _ram_and_value,
    ),
    Figure(
        "fig08_gain_by_features",
        ("evaluation",),
        "Figure 8. Gain by distance in features",
        f"{_TESTED} The objective is Q-learning, and the features are the last hidden layer's.",
        "A slight dependence on distance. Under SGD, many states have nearly the same features.",
        _by_features,
    ),
    Figure(
        "fig09_early_spectra",
        ("control", "evaluation"),
        "Figure 9. Singular values in control and in policy evaluation",
        "The spectrum of the last hidden layer's weight matrix under Q-learning, early and at the "
        "end. Lighter lines are runs on D*.",
        "Early on, policy evaluation has the wider spectrum, and RMSProp the larger values.",
        _early_spectra,
    ),
    Figure(
        "fig10_lambda_spectra",
        ("td_lambda",),
        "Figure 10. Singular values by λ",
        "The spectrum of the last hidden layer's weight matrix when training ends.",
        "The spectrum widens with λ, and falls off sharply near its 200th value.",
        _lambda_spectra,
    ),
    Figure(
        "fig12_cosine_by_offset",
        ("td_lambda",),
        "Figure 12. Gradient cosine by offset",
        "The cosine between the loss gradients of two transitions k steps apart, after training.",
        "The larger λ is, the better neighbours' gradients agree.",
        _cosine_by_offset,
    ),
    Figure(
        "fig13_cosine_pairs",
        ("td_lambda",),
        "Figure 13. Gradient cosine of random pairs",
        "The cosine between the loss gradients of two random transitions, after training.",
        "Few pairs are near 0. Opposed pairs get rarer as λ grows, so the mean rises.",
        _cosine_pairs,
    ),
]
