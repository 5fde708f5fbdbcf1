"""Gain under fixed targets: figure 1."""

from functools import partial
from operator import sub

from tdlens.learning.settings import SUPERVISED
from tdlens.papers.arms import ADAPTIVE
from tdlens.papers.ways import SAME_CURVE, SHAPE
from tdlens.report.declare import gain_claim, gain_figure
from tdlens.report.drawing import plots
from tdlens.report.drawing.figure import Layout
from tdlens.report.drawing.style import with_twins
from tdlens.report.loading import measures as m
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Scalar
from tdlens.report.stats.effects import Effect, mean, means
from tdlens.report.stats.verdicts import above, below, within

# Margins, as shares of the updated sample's own gain.
SAME_PEAK = 0.1
ABOUT_ZERO = 0.02


@gain_figure(
    "fig01_supervised_gain",
    ("supervised",),
    "Figure 1. Gain under fixed targets",
    "How much one update lowers the loss k steps from a sample that it used, scored by the "
    "one-step TD loss and by the Monte-Carlo loss. A curve's shape is that, over the sample's own "
    "gain. The marks on the right are random transitions of other episodes.",
    "A broad peak about ten steps wide on each side. reg and td_star nearly coincide, mc leans "
    "to the future under the TD score only, and RMSProp dips below zero far out.",
)
def figure_1(results: Results, estimator: str) -> Layout:
    arms, styles = with_twins(results, results.arms("supervised"))
    panel = partial(plots.gain_panel, arms, estimator, styles=styles)
    return Layout(
        [
            panel("TD gain"),
            panel("MC gain", "mc"),
            panel("Shape of the TD curve", peak=False, scaled=True),
            panel("Shape of the MC curve", "mc", peak=False, scaled=True),
        ],
        columns=2,
    )


@gain_claim("G1", above(), figure_1, f"near minus far gain, {SHAPE}")
def near_over_far(results: Results, estimator: str) -> Effect:
    """Supervised updates help near transitions more than far ones."""
    arms = results.pool("supervised", SUPERVISED, ADAPTIVE)
    return mean(arms, m.shape_of(estimator, "near")) - mean(arms, m.shape_of(estimator, "far"))


def _reg_minus_td_star(results: Results, measure: Scalar) -> Effect:
    reg, td_star = (results.pool("supervised", [name], ADAPTIVE) for name in ("reg", "td_star"))
    return sub(*means(measure, "optimizer", reg, td_star))


@gain_claim("G2a", within(SAME_PEAK), figure_1, f"reg minus td_star at 0, {SHAPE}")
def same_peak(results: Results, estimator: str) -> Effect:
    """reg and td_star agree on the updated sample."""
    return _reg_minus_td_star(results, m.shape_of(estimator, "self"))


@gain_claim("G2b", within(SAME_CURVE), figure_1, f"reg minus td_star, near, {SHAPE}")
def same_near(results: Results, estimator: str) -> Effect:
    """reg and td_star agree on near transitions."""
    return _reg_minus_td_star(results, m.shape_of(estimator, "near"))


@gain_claim("G2c", within(SAME_CURVE), figure_1, f"reg minus td_star, far, {SHAPE}")
def same_far(results: Results, estimator: str) -> Effect:
    """reg and td_star agree on far transitions."""
    return _reg_minus_td_star(results, m.shape_of(estimator, "far"))


@gain_claim("G3a", above(), figure_1, f"future minus past TD gain, {SHAPE}")
def mc_lean_in_td_gain(results: Results, estimator: str) -> Effect:
    """mc's TD gain favours the future."""
    mc = results.pool("supervised", ["mc"], ADAPTIVE)
    return mean(mc, m.shape_of(estimator, "future")) - mean(mc, m.shape_of(estimator, "past"))


@gain_claim("G3b", within(SAME_CURVE), figure_1, f"future minus past MC gain, {SHAPE}")
def mc_lean_in_mc_gain(results: Results, estimator: str) -> Effect:
    """mc's MC gain favours neither side."""
    mc = results.pool("supervised", ["mc"], ADAPTIVE)
    future, past = (mean(mc, m.shape_of(estimator, band, "mc")) for band in ("future", "past"))
    return future - past


@gain_claim("G18a", below(), figure_1, f"far gain, {SHAPE}")
def rmsprop_far(results: Results, estimator: str) -> Effect:
    """In supervised runs, RMSProp harms far transitions."""
    return mean(results.pool("supervised", SUPERVISED, ["rmsprop"]), m.shape_of(estimator, "far"))


@gain_claim("G18b", within(ABOUT_ZERO), figure_1, f"far gain, {SHAPE}")
def adam_far(results: Results, estimator: str) -> Effect:
    """In supervised runs, Adam leaves far transitions alone."""
    return mean(results.pool("supervised", SUPERVISED, ["adam"]), m.shape_of(estimator, "far"))
