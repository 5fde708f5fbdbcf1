"""Learning by play: online Q-learning's gain and scores (figures 4 and 6)."""

from dataclasses import replace
from operator import sub

from tdlens.papers.arms import ADAPTIVE, control_beside_evaluation
from tdlens.papers.effects import score_gap
from tdlens.papers.ways import SAME_CURVE, SHAPE
from tdlens.probes.base import BURN_IN
from tdlens.report.declare import RELATIVE, claim, figure, gain_claim, gain_figure
from tdlens.report.drawing import plots
from tdlens.report.drawing.figure import LAST, Layout, Panel, columns, curves
from tdlens.report.drawing.style import PALETTE, Style, describe, styles_of
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.gains import Span
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Untestable
from tdlens.report.stats.effects import Effect, difference, means
from tdlens.report.stats.verdicts import above, below, within


def _early(results: Results, arms: list[Arm]) -> Span:
    longest = max((run.record.results["updates"] for arm in arms for run in arm.runs), default=0)
    until = results.base["updates" if longest > results.base["updates"] else "snapshot_update"]
    return BURN_IN * until, until


def _beside_offline(results: Results) -> tuple[list[Arm], list[Style]]:
    arms, styles = control_beside_evaluation(results)
    regression = results.arms("supervised", objective="reg") if arms else []
    for arm, style in zip(regression, styles_of(regression), strict=True):
        label, note = f"reg: {describe(arm, ['optimizer'])}", "Black lines are regression."
        styles.append(replace(style, label=label, colour=PALETTE[6], note=note))
    return arms + regression, styles


@gain_figure(
    "fig04_control_gain",
    ("control",),
    "Figure 4. Gain in online Q-learning",
    plots.GAIN_DRAWN,
    "Neighbours gain more than in policy evaluation, and less than under regression. Momentum "
    "resembles Adam, and plain SGD resembles RMSProp.",
)
def figure_4(results: Results, estimator: str) -> Layout:
    arms, styles = _beside_offline(results)
    # Asked for first, the early span shares its reading of these long traces with the whole.
    plots.three_views(arms, estimator, _early(results, arms), styles)
    return plots.three_views(arms, estimator, styles=styles)


@gain_figure(
    "control_early_gain",
    ("control",),
    "Gain early in online Q-learning",
    "Figure 4, from early updates alone: as many as an offline run makes or, where control is "
    "no longer than that, up to `snapshot_update`.",
    "Early in training, control's curve is already as broad as later on.",
)
def early_gain(results: Results, estimator: str) -> Layout:
    arms, styles = _beside_offline(results)
    layout = plots.three_views(arms, estimator, span := _early(results, arms), styles)
    return replace(layout, remark=f"Only updates {span[0]:,.0f} to {span[1]:,}.")


@gain_claim("G9a", above(), figure_4, f"difference in near gain, {SHAPE}")
def control_over_evaluation(results: Results, estimator: str) -> Effect:
    """Control has more near gain than policy evaluation."""
    sides = (results.pool(study, ["q_learning"], ADAPTIVE) for study in ("control", "evaluation"))
    return sub(*means(m.shape_of(estimator, "near"), "optimizer", *sides))


@gain_claim("G9b", above(), figure_4, f"near gain of reg minus control's, {SHAPE}")
def regression_over_control(results: Results, estimator: str) -> Effect:
    """Control has less near gain than regression."""
    regression = results.pool("supervised", ["reg"], ADAPTIVE)
    control = results.pool("control", ["q_learning"], ADAPTIVE)
    return sub(*means(m.shape_of(estimator, "near"), "optimizer", regression, control))


@claim("G10a", within(SAME_CURVE), figure_4, f"difference in near gain, {SHAPE}")
def momentum_like_adam(results: Results) -> Effect:
    """Momentum's curve is like Adam's."""
    momentum, adam = results.grid("control", ["q_learning"], ["momentum", "adam"])
    return difference(momentum, adam, m.shape_of("step", "near"))


@claim("G10b", within(SAME_CURVE), figure_4, f"difference in near gain, {SHAPE}")
def sgd_like_rmsprop(results: Results) -> Effect:
    """Plain SGD's curve is like RMSProp's."""
    sgd, rmsprop = results.grid("control", ["q_learning"], ["sgd", "rmsprop"])
    return difference(sgd, rmsprop, m.shape_of("step", "near"))


@figure(
    "control_returns",
    ("control",),
    "Scores of online Q-learning",
    plots.SCORES_DRAWN,
    "Agents trained with RMSProp score more than those trained with Adam.",
)
def scores(results: Results) -> Layout:
    return Layout(plots.score_panels(results, results.arms("control")))


@claim("G17", above(), scores, f"{RELATIVE} of final score")
def rmsprop_score(results: Results) -> Effect:
    """Control scores more with RMSProp than with Adam."""
    return score_gap(*results.grid("control", ["q_learning"], ["rmsprop", "adam"]))


_WITHHELD_BY = {
    "ram": "By ram, a hash of the RAM decides what is withheld; without RAM, one of the state.",
    "state": "By state, a hash of the state decides what is withheld.",
    "random": "By random, the control, chance decides what is withheld.",
}


@figure(
    "fig06_withholding",
    ("withholding",),
    "Figure 6. Withholding states from training",
    "Scores of agents that may not train on a share p of their transitions.",
    "The larger p is, the lower the score. The paper has no random control.",
)
def figure_6(results: Results) -> Layout:
    arms = results.arms("withholding")
    styles = [
        style.noted(_WITHHELD_BY.get(arm["withhold_by"], ""))
        for arm, style in zip(arms, styles_of(arms), strict=True)
    ]
    errors = [
        replace(one, style=replace(style, label=f"{one.style.label}: {states}"))
        for states in ("withheld", "kept")
        for one in curves(arms, columns("withheld", "update", "loss", states=states), styles)
        for style in [
            replace(one.style, marker="X") if states == "withheld" else one.style.lighter()
        ]
    ]
    title, summary = "TD error, withheld against kept", ("The final TD error", LAST)
    note = "The TD error is on the transitions that they never trained on, and on the others."
    error = Panel(
        title, "updates", "mean one-step loss", errors, "marked", summary=summary, note=note
    )
    return Layout([*plots.score_panels(results, arms), error])


@claim("G13", below(), figure_6, f"{RELATIVE} of final score, largest p against none")
def withholding_cost(results: Results) -> Effect:
    """An agent that may not train on some states scores less."""
    none = results.one("withholding", withhold=0)
    variants = results.variants("withholding", none, "withhold")
    if not (by_ram := [arm for arm in variants if arm["withhold_by"] in ("ram", "state")]):
        raise Untestable("`withholding` has no runs with withhold_by ram or state")
    return score_gap(by_ram[-1], none)
