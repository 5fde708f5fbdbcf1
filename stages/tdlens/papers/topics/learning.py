"""What training does beyond gain: learning, interference, churn and capacity."""

import math
from functools import partial

import numpy as np
import polars as pl

from tdlens.learning.settings import BOOTSTRAPPED, SUPERVISED
from tdlens.papers.arms import ADAPTIVE, ONE_STEP, pooled_evaluation
from tdlens.report.declare import RELATIVE, Way, claim, figure
from tdlens.report.drawing import progress
from tdlens.report.drawing.figure import (
    Layout,
    Panel,
    curves,
    dots,
    numbers,
    quote,
)
from tdlens.report.drawing.style import Style, styles_of, with_twins
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Stored, Untestable
from tdlens.report.stats.effects import Effect, combine, means, relative
from tdlens.report.stats.verdicts import below

_STUDIES = ("evaluation", "supervised")
_COLUMNS = (Way("", {"column": "product"}), Way("-cosine", {"column": "cosine"}, "as a cosine"))


def _offline(results: Results) -> tuple[list[Arm], list[Style]]:
    arms = results.arms("supervised") + pooled_evaluation(results)
    return with_twins(results, arms, styles_of(arms, by_objective=True))


@figure("learning", _STUDIES, "Have the networks learnt?", progress.LEARNING_DRAWN)
def learning(results: Results) -> Layout:
    return progress.learning(*_offline(results))


@figure(
    "interference",
    _STUDIES,
    "Interference",
    progress.INTERFERENCE_DRAWN,
    "The gain paper's successor finds that TD ends with lower interference than supervised "
    "objectives do.",
)
def interference(results: Results) -> Layout:
    arms, styles = _offline(results)
    ends = [
        dots(f"Last fifth: {column}", unit, series, f"The late {column} of loss gradients")
        for column, unit in (("product", "mean ∇ℓ·∇ℓ′"), ("cosine", "mean cosine"))
        for series in [numbers(arms, partial(m.late_interference, column=column), styles)]
    ]
    over_time = progress.interference(arms, styles).panels
    return Layout([*over_time[:2], ends[0], *over_time[2:], ends[1]])


@claim("I1", below(), interference, f"{RELATIVE} of late interference, TD against fixed", _COLUMNS)
def td_interference(results: Results, column: str) -> Effect:
    """TD ends with lower interference than supervised objectives."""
    td = results.pool("evaluation", ONE_STEP, ADAPTIVE)
    fixed = results.pool("supervised", SUPERVISED, ADAPTIVE)
    return relative(*means(partial(m.late_interference, column=column), "optimizer", td, fixed))


def _td_arms(results: Results) -> list[Arm]:
    return [
        a
        for a in results.arms("evaluation")
        if a["objective"] in BOOTSTRAPPED and a["optimizer"] in ADAPTIVE
    ]


@figure(
    "interference_against_gap",
    ("evaluation",),
    "Interference against the generalisation gap",
    "Each mark is one run of policy evaluation: its interference in the last fifth of training, "
    "and its final loss on held-out episodes minus that on D*.",
    "Under TD, the gain paper's successor finds a larger gap where interference is lower.",
)
def against_gap(results: Results) -> Layout:
    def point(run: Stored, column: str) -> pl.DataFrame:
        return pl.DataFrame({"x": [m.late_interference(run, column)], "y": [m.final_gap(run)]})

    panels = []
    for column, unit in (("product", "mean ∇ℓ·∇ℓ′"), ("cosine", "mean cosine of ∇ℓ, ∇ℓ′")):
        series = curves(_td_arms(results), partial(point, column=column))
        panels.append(Panel("", unit, "generalisation gap (loss)", series, "scatter"))
    return Layout([*panels, quote("The final gap", series)])


@claim("I2", below(), against_gap, "their correlation across TD arms", _COLUMNS, twin=False)
def gap_by_interference(results: Results, column: str) -> Effect:
    """Under TD, lower interference goes with a larger generalisation gap."""
    if len(arms := _td_arms(results)) < 3:
        raise Untestable("`evaluation` needs three or more TD arms for a correlation")

    def correlation(*values: float) -> float:
        x, y = np.reshape(values, (2, -1))
        return float(np.corrcoef(x, y)[0, 1]) if x.std() > 0 and y.std() > 0 else math.nan

    measures = (partial(m.late_interference, column=column), m.final_gap)
    return combine(correlation, *(Effect.of(arm, one) for one in measures for arm in arms))


@figure("churn", (*_STUDIES, "control"), "Policy churn", progress.CHURN_DRAWN)
def churn(results: Results) -> Layout:
    online = results.arms("control")
    styles = [style.named("control: {}") for style in styles_of(online)]
    return Layout(
        [progress.churn(*_offline(results), "On D*"), progress.churn(online, styles, "Online")]
    )


@figure("capacity", (*_STUDIES, "rank"), "Capacity", progress.CAPACITY_DRAWN)
def capacity(results: Results) -> Layout:
    arms, styles = _offline(results)
    if not arms:
        styles = styles_of(arms := results.arms("rank", "offline"))
    return progress.capacity(arms, styles)
