"""What the rise of gain with λ means: how much of it is the null, and what holds against truth."""

from functools import partial

import polars as pl

from tdlens.papers.arms import lambda_sweep
from tdlens.report.declare import Way, claim, gain_figure
from tdlens.report.drawing.figure import LAST, Layout, Panel, Series, numbers
from tdlens.report.drawing.style import PALETTE, Style
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Scalar, Untestable
from tdlens.report.loading.truth import near_true_gain
from tdlens.report.stats.effects import Effect, slope
from tdlens.report.stats.verdicts import below

_MEASURED = Style("gain, as measured", PALETTE[0])
_NULL = Style("its null: with nothing left to learn", "#333333", "dotted", "D")
_TRUE = Style("gain against the true values", PALETTE[1], marker="s")
_WAYS = (
    Way("", {"estimator": "single", "scoring": "own"}, figure="_single"),
    Way("-td", {"estimator": "single", "scoring": "td"}, "in the one-step loss", "_single"),
    Way("-step", {"estimator": "step", "scoring": "own"}, "across the whole minibatch's update"),
)


def _along(sweep: list[Arm], measure: Scalar, style: Style) -> list[Series]:
    """The measure against λ, if any run has it."""
    marks = [(arm["lambda"], one) for arm in sweep for one in numbers([arm], measure, [style])]
    tables = [one.table.with_columns(x=float(x)) for x, one in marks]
    runs = tuple(run for _, one in marks for run in one.sources)
    return [Series(style, pl.concat(tables), sources=runs)] if marks else []


@gain_figure(
    "gain_null_truth",
    ("td_lambda",),
    "Gain, its null, and the truth",
    "How much an update lowers the loss within ten steps, as a share of what it does for its own "
    "transition, for targets that look further ahead as λ grows. The null is what a network with "
    "exact values would gain. Where the true values are known, the gain is also scored by them.",
    "Neighbours gain more as λ grows. The gain paper has no null, and no true values.",
)
def beside_null_and_truth(results: Results, estimator: str) -> Layout:
    sweep, gain = lambda_sweep(results), m.shape_of(estimator, "near", "own")
    null = _along(lambda_sweep(results.nulled), gain, _NULL)
    if not null or null[0].table["x"].n_unique() < len(sweep):
        raise Untestable("its runs have no null at some λ")
    truth = _along(sweep, partial(near_true_gain, estimator=estimator), _TRUE)
    series = [*_along(sweep, gain, _MEASURED), *null, *truth]
    ticks, summary = tuple(arm["lambda"] for arm in sweep), ("At the largest λ, near gain", LAST)
    unit = "near gain ÷ own gain at 0"
    return Layout([Panel("", "λ", unit, series, "marked", summary=summary, ticks=ticks)])


@claim(
    "X5",
    below(0.25),
    beside_null_and_truth,
    "share of near gain's slope in λ that lies beyond its null",
    _WAYS,
    twin=False,
)
def beyond_the_null(results: Results, estimator: str, scoring: str) -> Effect:
    """The rise of gain with λ is mostly what a network with nothing left to learn would show."""
    sweep = lambda_sweep(results)
    beyond = partial(m.beyond_null, estimator=estimator, band="near", scoring=scoring)
    whole = m.shape_of(estimator, "near", scoring)
    return slope(sweep, "lambda", beyond) / slope(sweep, "lambda", whole)
