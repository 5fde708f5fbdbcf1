"""Gain in policy evaluation (figure 2), and through training beside other studies (figure 11)."""

from functools import partial

import polars as pl

from tdlens.learning.settings import SUPERVISED
from tdlens.report.declare import RELATIVE, SAME_CURVE, SHAPE, gain_claim, gain_figure
from tdlens.report.drawing import plots
from tdlens.report.drawing.figure import Layout, Panel, heat_maps, numbers, quote
from tdlens.report.drawing.style import Style
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import ADAPTIVE, ONE_STEP, pooled_evaluation
from tdlens.report.loading.gains import SETTLING, halves
from tdlens.report.loading.results import Arm, Results, Stored
from tdlens.report.stats.effects import Effect, mean, relative
from tdlens.report.stats.verdicts import above, below, within


@gain_figure(
    "fig02_evaluation_gain",
    ("evaluation",),
    "Figure 2. Gain in policy evaluation",
    plots.GAIN_DRAWN,
    "A spike at 0 with next to nothing beside it. RMSProp's spike is taller than Adam's, and "
    "its neighbours lose.",
)
def figure_2(results: Results, estimator: str) -> Layout:
    return plots.three_views(pooled_evaluation(results), estimator)


@gain_claim("G4", above(), figure_2, f"near gain of reg minus theirs, {SHAPE}")
def regression_over_td(results: Results, estimator: str) -> Effect:
    """The peak is narrower for Q-learning and Sarsa than for regression."""
    near = m.shape_of(estimator, "near")
    regression = mean(results.grid("supervised", ["reg"], ADAPTIVE), near)
    return regression - mean(results.grid("evaluation", ONE_STEP, ADAPTIVE), near)


@gain_claim("G5", above(), figure_2, f"{RELATIVE} of gain at 0 in policy evaluation")
def rmsprop_peak(results: Results, estimator: str) -> Effect:
    """The updated sample gains more under RMSProp than under Adam."""
    sides = (results.grid("evaluation", ONE_STEP, [way]) for way in ("rmsprop", "adam"))
    return relative(*(mean(side, m.gain_of(estimator, "self")) for side in sides))


@gain_claim("G6", below(), figure_2, f"near gain, {SHAPE}")
def rmsprop_near(results: Results, estimator: str) -> Effect:
    """In policy evaluation, RMSProp harms near transitions."""
    return mean(results.grid("evaluation", ONE_STEP, ["rmsprop"]), m.shape_of(estimator, "near"))


@gain_figure(
    "fig11_gain_over_training",
    ("control", "evaluation", "supervised"),
    "Figure 11. Gain through training",
    "TD gain by offset and training time, as a share of the run's mean own gain at 0. Offset 0 "
    "is blank, since it would drown the rest.",
    "After the first updates, the pattern barely changes.",
)
def figure_11(results: Results, estimator: str) -> Layout:
    def cells(run: Stored) -> pl.DataFrame:
        phases = m.gain_by_phase(run, estimator).filter(pl.col("offset") != 0)
        scale = m.ratio(1, m.gain(run, estimator, "self", "own"))
        k = pl.col("offset").cast(pl.Float64)
        return phases.select(
            x="start", x_end="end", y=k - 0.5, y_end=k + 0.5, value=pl.col("gain") * scale
        ).cast(pl.Float64)

    def half(run: Stored, late: bool) -> float:
        return m.shape(run, estimator, "near", span=halves(run)[late])

    arms, styles = [], []
    objectives = {"control": "q_learning", "evaluation": "q_learning", "supervised": "reg"}
    for study, objective in objectives.items():
        for arm in results.arms(study, objective=objective, optimizer="adam")[:1]:
            arms.append(arm)
            styles.append(Style(f"{study} ({objective}, Adam)"))
    unit = "TD gain ÷ own gain at 0"
    maps = [
        Panel(one.style.label, "updates", plots.OFFSET, [one], "heat", value=unit)
        for one in heat_maps(arms, cells, styles)
    ]
    words = "As a share of own gain at 0, near gain in the first half of training"
    first = quote(words, numbers(arms, partial(half, late=False), styles))
    second = quote("In the second half it", numbers(arms, partial(half, late=True), styles))
    return Layout([*maps, first, second])


def _drift(arms: list[Arm], estimator: str) -> Effect:
    def late_minus_early(run: Stored) -> float:
        early, late = (m.shape(run, estimator, "near", span=s) for s in halves(run, SETTLING))
        return late - early

    return mean(arms, late_minus_early)


@gain_claim("G16a", within(SAME_CURVE), figure_11, f"late minus early near gain, {SHAPE}")
def supervised_drift(results: Results, estimator: str) -> Effect:
    """The supervised gain curve holds still through training."""
    return _drift(results.grid("supervised", SUPERVISED, ADAPTIVE), estimator)


@gain_claim("G16b", within(SAME_CURVE), figure_11, f"late minus early near gain, {SHAPE}")
def evaluation_drift(results: Results, estimator: str) -> Effect:
    """The policy-evaluation gain curve holds still through training."""
    return _drift(results.grid("evaluation", ONE_STEP, ADAPTIVE), estimator)


@gain_claim("G16c", within(SAME_CURVE), figure_11, f"late minus early near gain, {SHAPE}")
def control_drift(results: Results, estimator: str) -> Effect:
    """The control gain curve holds still through training."""
    return _drift(results.grid("control", ["q_learning"], ADAPTIVE), estimator)
