"""What neither source asks: why gain has its shape, how long it lasts, and its tie to rank."""

from functools import partial

import polars as pl

from tdlens.report.declare import RELATIVE, claim, figure
from tdlens.report.drawing import plots
from tdlens.report.drawing.figure import Layout, Panel, Series, curves, dots, numbers, quote, xy
from tdlens.report.drawing.style import Style, styles_of
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import ADAPTIVE, ONE_STEP, pooled_evaluation
from tdlens.report.loading.results import Results, Stored, Untestable
from tdlens.report.stats.effects import Effect, mean, relative
from tdlens.report.stats.verdicts import above, within

SAME_LASTING = 0.25  # relative; Adam's momentum alone would make G5 tenfold
_STUDIES = {"supervised": "fixed targets", "evaluation": "policy evaluation", "td_lambda": "TD(λ)"}
_REACH = "near reach of Q-learning and Sarsa over reg's, MsPacman aside"


@figure(
    "gain_factors",
    ("evaluation", "supervised", "td_lambda"),
    "The two factors of gain",
    "Reach is how far a step on one transition moves the prediction k steps away. Error "
    "correlation is how alike their errors are. To first order, a step's gain in the run's "
    "own loss is their product, so a narrow peak can come from either.",
    "The gain paper reads a narrow peak as short reach, and measures neither factor.",
)
def factors(results: Results) -> Layout:
    studies = [study for study in _STUDIES if study in results.studies]
    panels = []
    for factor, name in (("movement", "Reach"), ("error_product", "Error correlation")):

        def measure(run: Stored, factor: str = factor) -> pl.DataFrame:
            return xy(m.factors(run).filter(factor=factor), "offset", "value")

        for study in studies:
            arms = pooled_evaluation(results) if study == "evaluation" else results.arms(study)
            words, series = _STUDIES[study], curves(arms, measure)
            summary = (f"In {study}, near {name.lower()}", plots.NEAR)
            unit = f"{name.lower()} (1 at k = 0)"
            panels.append(Panel(f"{name}: {words}", plots.OFFSET, unit, series, summary=summary))
    return Layout(panels, columns=len(studies))


@claim("X1", above(0.8), factors, _REACH)
def td_reach(results: Results) -> Effect:
    """A TD update reaches near states at least 0.8 as well as a regression update."""
    td = results.grid("evaluation", ONE_STEP, ADAPTIVE)
    regression = results.grid("supervised", ["reg"], ADAPTIVE)
    if not (games := regression[0].games - {"MsPacman"}):
        raise Untestable("the idea came from MsPacman, so only other games can decide it")
    return mean(td, m.reach) / mean([arm.on(games) for arm in regression], m.reach)


@figure(
    "lasting_gain",
    ("evaluation", "supervised"),
    "Gain at once, and later",
    "A minibatch's gain across its own update, the same loss some updates later with the "
    "targets held, and the size of the step. The later score leaves out minibatches that a "
    "target refresh or a reset overtook.",
    "The gain paper looks at one update only, and there RMSProp gains more than Adam.",
)
def lasting(results: Results) -> Layout:
    arms = pooled_evaluation(results) or results.arms("supervised")

    def step_norm(run: Stored) -> float:
        return m.mean_of(run.trace("step_size"), "norm")

    lag, unit = results.base["lasting_lag"], "TD gain (drop in loss)"
    views = (
        ("Gain across the update", unit, lambda run: m.gain(run, "step", "self")),
        (f"Gain {lag} updates later", unit, m.lasting_gain),
        ("Size of the step", "L2 norm of the change in weights", step_norm),
    )
    return Layout([dots(title, x, numbers(arms, measure), title) for title, x, measure in views])


@claim("X2", within(SAME_LASTING), lasting, f"{RELATIVE} of lasting gain, RMSProp against Adam")
def rmsprop_lasting(results: Results) -> Effect:
    """Given time, a minibatch gains as much under Adam as under RMSProp."""
    sides = (results.grid("evaluation", ONE_STEP, [way]) for way in ("rmsprop", "adam"))
    return relative(*(mean(side, m.lasting_gain) for side in sides))


def _point(run: Stored, estimator: str) -> pl.DataFrame:
    return pl.DataFrame({"x": [m.final_srank(run)], "y": [m.shape(run, estimator, "near")]})


@figure(
    "rank_against_gain",
    ("rank", "evaluation", "supervised", "td_lambda"),
    "Near gain against rank",
    "Each mark is one run: its final srank, and its near gain as a share of its own gain at 0.",
    "Neither source measures both.",
)
def gain_against_rank(results: Results) -> Layout:
    fixed = results.arms("supervised") + results.arms("evaluation")
    sweep = results.arms("td_lambda")
    arms, styles = fixed + sweep, styles_of(fixed, by_objective=True) + styles_of(sweep)
    panels = []
    for estimator in ("step", "single"):
        series = curves(arms, partial(_point, estimator=estimator), styles)
        unit = "near TD gain ÷ own gain at 0"
        panels.append(Panel(f"{estimator} estimator", "final srank", unit, series, "scatter"))
        if series:
            across = m.rank_correlations(pl.concat([one.table for one in series]))
            words = f"Under {estimator}, the rank correlation between srank and near gain"
            line = Series(Style("the runs of one game and seed"), across)
            panels.append(quote(words, [line]))
    return Layout(panels)
