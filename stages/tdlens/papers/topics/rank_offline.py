"""The rank poster's experiments on D*, with their controls and remedies."""

import contextlib
import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from tdlens.learning.settings import INTERVENTIONS
from tdlens.papers.effects import log_of
from tdlens.papers.rank_sweeps import (
    LENGTHS,
    LOSS_SLOPE,
    RANK,
    SRANK_SLOPE,
    by_period,
    decay,
    period_slope,
    shared_updates,
    srank_by_period,
)
from tdlens.papers.ways import SRANKS
from tdlens.report.declare import claim, figure
from tdlens.report.drawing import plots
from tdlens.report.drawing.figure import Layout
from tdlens.report.drawing.style import PALETTE, Style, describe, styles_of, with_twins
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm, varying_keys
from tdlens.report.loading.choosing import REMEDIES
from tdlens.report.loading.gains import settled
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Stored, Untestable
from tdlens.report.stats.effects import Effect, difference
from tdlens.report.stats.verdicts import above, below

_MEASURES = ("srank", "centred_srank", "ratio", "loss")
_FALL = "minus the first after the burn-in"
_MOST_UNREACHED = 0.05
"""The share of a constant reward's value that a converged Sarsa's targets may still lack."""


def _offline(results: Results, objective: str) -> Arm:
    return results.one("rank", "offline", objective=objective)


def _with_remedy(results: Results, key: str) -> list[Arm]:
    """The offline arms that switch one remedy on."""
    base = _offline(results, "q_learning")
    return [arm for arm in results.variants("rank", base, key) if arm[key] != base[key]]


def _fresh_weights(results: Results) -> Arm:
    for arm in _with_remedy(results, "reset_period"):
        if arm["reset_period"] == arm["target_period"]:
            return arm
    raise Untestable("`rank` has no runs whose `reset_period` equals their `target_period`")


def _penalised(results: Results) -> Arm:
    if not (found := _with_remedy(results, "penalty")):
        raise Untestable("`rank` has no runs with a `penalty`")
    return min(found, key=lambda arm: abs(arm["penalty"] - 0.001))


def _converged_sarsa(results: Results) -> Arm:
    """Each refresh carries rewards one step further back, so k of them leave γᵏ of the value."""

    def unreached(arm: Arm) -> float:
        steps = arm["updates"] / arm["target_period"] * arm["tau"] * arm["n_step"]
        return float(arm["gamma"] ** steps)

    arms = results.variants("rank", _offline(results, "sarsa"), "target_period", "updates")
    if unreached(arm := min(arms, key=unreached)) > _MOST_UNREACHED:
        raise Untestable(
            f"Sarsa has not converged: its refreshes leave out {unreached(arm):.0%} of the "
            "discounted future. Add an arm of Sarsa with a shorter `target_period` to `rank`"
        )
    return arm


def _feature_change(
    run: Stored, column: str, period: int = 1, scale: Callable[[float], float] = float
) -> float:
    """The last measurement minus the first from the burn-in's end, of those at this period.

    Any training at all lowers the rank of random weights, so that first fall is left out.
    """
    (probes, terms), update = m.probed(run, "features", column), pl.col("update")
    probes = probes.filter(update >= settled(run)[0], update % period == 0).drop_nans("value")
    if len(probes) < 2:
        return math.nan
    values = np.array([scale(value) for value in probes["value"]])
    return m.at_the_end(probes.with_columns(value=values - values[0])[1:], terms)


def _change(
    arm: Arm, column: str, period: int = 1, scale: Callable[[float], float] = float
) -> Effect:
    return Effect.of(arm, partial(_feature_change, column=column, period=period, scale=scale))


@figure(
    "rank_offline",
    RANK,
    "Rank on D*, by gradient steps an iteration",
    "Q-learning on D*. An iteration is the time between two target refreshes.",
    "srank falls, large singular values pull away, and the training error rises; all the more "
    "with more steps an iteration.",
)
def offline(results: Results) -> Layout:
    base = _offline(results, "q_learning")
    arms = results.variants("rank", base, "target_period", "updates")
    arms, styles = with_twins(results, arms, styles_of(arms, "updates"))
    panels = [plots.rank_panel(arms, styles, name, "iterations") for name in _MEASURES]
    return Layout(panels, 2, decay(arms))


@claim("R2a", below(), offline, SRANK_SLOPE, SRANKS, LENGTHS, grain=0.5)
def offline_srank(results: Results, srank: str, at: str) -> Effect:
    """On D*, more steps an iteration end at a lower srank."""
    return srank_by_period(results, "offline", srank, at)


@claim("R3a", above(), offline, LOSS_SLOPE, LENGTHS)
def offline_loss(results: Results, at: str) -> Effect:
    """On D*, more steps an iteration leave a larger training TD error."""
    arms = by_period(results, "offline")
    if at == "end":
        return period_slope(arms, log_of(m.late_loss), None)
    *_, after, until = shared_updates(arms, "loss")
    return period_slope(arms, log_of(partial(m.late_loss, span=(after, until))), until)


@claim("R4", above(), offline, "log of their final ratio over the first after the burn-in")
def ratio_growth(results: Results) -> Effect:
    """Large singular values of the features pull away from small ones."""
    return _change(_offline(results, "q_learning"), "ratio", scale=math.log)


def _control_arms(results: Results) -> tuple[list[Arm], list[Style]]:
    returns = "mc learns from the returns that followed."
    played = "sarsa bootstraps from the action that was played, and not from the best."
    penalty = "The penalty is on σ²max − σ²min of the features."
    wanted: dict[Style, Callable[[Results], Arm]] = {
        Style("q_learning", PALETTE[0]): partial(_offline, objective="q_learning"),
        Style("mc: no bootstrapping", PALETTE[1], note=returns): partial(_offline, objective="mc"),
        Style("sarsa: a fixed policy", PALETTE[4], note=played): partial(
            _offline, objective="sarsa"
        ),
        Style("sarsa, with enough refreshes to converge", PALETTE[3]): _converged_sarsa,
        Style("q_learning, fresh weights at each iteration", PALETTE[6]): _fresh_weights,
        Style("q_learning with the penalty", PALETTE[2], note=penalty): _penalised,
    }
    found: dict[Arm, Style] = {}
    for style, find in wanted.items():
        with contextlib.suppress(Untestable):
            found.setdefault(find(results), style)
    return with_twins(results, list(found), list(found.values()))


@figure(
    "rank_controls",
    RANK,
    "Does bootstrapping lower the rank? The controls",
    "The rank of the features, and the training error, through training on D*.",
    "Only Monte-Carlo targets and the penalty keep srank up.",
)
def controls(results: Results) -> Layout:
    arms, styles = _control_arms(results)
    return Layout([plots.rank_panel(arms, styles, name) for name in _MEASURES], 2, decay(arms))


@figure(
    "rank_measures",
    RANK,
    "Other measures of the same features",
    "The runs of the controls under every measure that the feature probe takes.",
    "The poster reports srank and the ratio only.",
)
def other_measures(results: Results) -> Layout:
    return plots.rank_measures(*_control_arms(results))


@claim("R1a", below(), controls, "difference in final srank", SRANKS, grain=1)
def srank_against_mc(results: Results, srank: str) -> Effect:
    """On D*, Q-learning ends at a lower srank than Monte-Carlo regression."""
    return difference(
        _offline(results, "q_learning"), _offline(results, "mc"), m.final_feature(srank)
    )


@claim("R5a", below(), controls, f"final srank {_FALL}", SRANKS, grain=1)
def fresh_fall(results: Results, srank: str) -> Effect:
    """srank falls even with fresh weights at each iteration."""
    arm = _fresh_weights(results)
    # Both ends must be the end of an iteration: mid-way, fresh weights are half trained.
    return _change(arm, srank, arm["reset_period"])


@claim("R5b", below(), controls, f"final srank under Sarsa {_FALL}", SRANKS, grain=1)
def sarsa_fall(results: Results, srank: str) -> Effect:
    """srank falls even when the policy is fixed."""
    return _change(_converged_sarsa(results), srank)


@claim("R6", above(), controls, "difference in final srank", SRANKS, grain=1)
def penalty_lift(results: Results, srank: str) -> Effect:
    """The penalty leaves a higher srank."""
    return difference(_penalised(results), _offline(results, "q_learning"), m.final_feature(srank))


@figure(
    "rank_remedies",
    RANK,
    "What the remedies do to rank and to gain",
    "Q-learning on D*, alone and with each remedy that the legend names.",
    "The poster finds that its penalty keeps srank up. Neither source measures gain under it.",
)
def remedies(results: Results) -> Layout:
    arms = [_offline(results, "q_learning")]
    arms += [arm for key in REMEDIES for arm in _with_remedy(results, key)]
    arms = [arm for arm in arms if arm["reset_period"] != arm["target_period"]]
    if len(arms) < 2:
        raise Untestable("`rank` has no runs with a remedy")
    own = [key for key in INTERVENTIONS.values() if key in varying_keys(arms)]
    named = [*REMEDIES, "intervention_period", *own]
    colours = (PALETTE[0], PALETTE[5], PALETTE[2], PALETTE[3], PALETTE[6], PALETTE[1])
    styles = [
        Style(describe(arm, named) or "no remedy", colours[place % len(colours)])
        for place, arm in enumerate(arms)
    ]
    shape = partial(plots.gain_panel, arms, peak=False, scaled=True, styles=styles)
    step = replace(shape("step", "Gain, step estimator"), summary=None)
    single = shape("single", "Gain, single estimator")
    return Layout([plots.rank_panel(arms, styles, "srank"), step, single])
