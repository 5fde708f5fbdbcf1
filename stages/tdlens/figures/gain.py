"""Gain by offset: figures 1, 2, 4, 5 and 11, under each estimator."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from tdlens.analysis import measures as m
from tdlens.analysis.arms import pooled_evaluation
from tdlens.analysis.gains import halves, mean_gains
from tdlens.analysis.results import Arm, Results, Stored, Untestable
from tdlens.figures.spec import Figure, Layout, Panel, curves, heat_maps, number
from tdlens.figures.style import Look, describe, looks

OFFSET = "offset k (steps)"
NEAR = pl.col("x").abs().is_between(1, 10)


def gain_panel(
    arms: Sequence[Arm],
    estimator: str,
    title: str,
    scoring: str = "td",
    peak: bool = True,
    scaled: bool = False,
    until: float = math.inf,
    styles: Sequence[Look] | None = None,
) -> Panel:
    """Without `peak`, offset 0 is left out; `scaled` divides by each run's own gain at 0."""
    span, name = (0, until), scoring.upper()

    def measure(run: Stored) -> pl.DataFrame:
        scale = m.ratio(1, m.gain(run, estimator, "self", "own", span)) if scaled else 1
        offsets, gains = mean_gains(run, [span])[0].curve(estimator, scoring, baseline=True)
        shown = (offsets != 0) | peak
        return pl.DataFrame({"x": offsets[shown], "y": gains[shown] * scale})

    unit = f"{name} gain ÷ own gain at 0" if scaled else f"{name} gain (drop in loss)"
    summary = (f"{name} gain at 0", pl.col("x") == 0) if peak else (f"Near {name} gain", NEAR)
    if scaled:
        summary = (f"As a share of own gain at 0, near {name} gain", NEAR)
    return Panel(title, OFFSET, unit, curves(arms, measure, styles), "gain", summary=summary)


def three_views(
    arms: Sequence[Arm], estimator: str, until: float = math.inf, styles: Sequence[Look] = ()
) -> Layout:
    panel = partial(gain_panel, arms, estimator, until=until, styles=styles)
    return Layout(
        [
            panel("TD gain"),
            panel("Neighbours only", peak=False),
            panel("Shape of the curve", peak=False, scaled=True),
        ]
    )


def _supervised(results: Results, estimator: str) -> Layout:
    panel = partial(gain_panel, results.arms("supervised"), estimator)
    return Layout(
        [
            panel("TD gain"),
            panel("MC gain", "mc"),
            panel("Shape of the TD curve", peak=False, scaled=True),
            panel("Shape of the MC curve", "mc", peak=False, scaled=True),
        ],
        columns=2,
    )


def _evaluation(results: Results, estimator: str) -> Layout:
    return three_views(pooled_evaluation(results), estimator)


def _lambdas(results: Results, estimator: str) -> Layout:
    return three_views(results.arms("td_lambda"), estimator)


def control_beside_evaluation(results: Results) -> tuple[list[Arm], list[Look]]:
    """The control arms, then offline Q-learning with the same optimisers in lighter shades."""
    online = results.arms("control")
    styles = {
        arm: replace(k, label=f"control: {k.label}")
        for arm, k in zip(online, looks(online), strict=True)
    }
    for way in ("adam", "rmsprop"):
        try:
            offline = results.one("evaluation", objective="q_learning", optimizer=way)
            look = styles[results.one("control", optimizer=way)].lighter()
        except Untestable:
            continue
        styles[offline] = replace(look, label=f"evaluation: {describe(offline, ['optimizer'])}")
    return list(styles), list(styles.values())


def _control(results: Results, estimator: str, early: bool = False) -> Layout:
    arms, styles = control_beside_evaluation(results)
    until = results.base["updates"]
    longest = max((run.record.results["updates"] for arm in arms for run in arm.runs), default=0)
    if longest <= until:
        until = results.base["snapshot_update"]
    # Asked for first, the early span shares its reading of these long traces with the whole.
    layout = three_views(arms, estimator, until, styles)
    if not early:
        return three_views(arms, estimator, styles=styles)
    return replace(layout, remark=f"Only the first {until:,} updates.")


def _over_training(results: Results, estimator: str) -> Layout:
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
    for study, objective in (
        ("control", "q_learning"),
        ("evaluation", "q_learning"),
        ("supervised", "reg"),
    ):
        for arm in results.arms(study, objective=objective, optimizer="adam")[:1]:
            arms.append(arm)
            styles.append(Look(f"{study} ({objective}, Adam)"))
    unit = "TD gain ÷ own gain at 0"
    maps = [
        Panel(one.look.label, "updates", OFFSET, [one], "heat", value=unit)
        for one in heat_maps(arms, cells, styles)
    ]
    quoted = [
        Panel(
            "",
            "",
            "",
            curves(arms, number(partial(half, late=late)), styles),
            summary=(words, pl.lit(True)),
        )
        for late, words in (
            (False, "As a share of own gain at 0, near gain in the first half of training"),
            (True, "In the second half it"),
        )
    ]
    return Layout(maps, quoted=quoted)


def both_estimators(
    name: str,
    studies: tuple[str, ...],
    title: str,
    drawn: str,
    source: str,
    layout: Callable[..., Layout],
) -> list[Figure]:
    """The figure as the paper measures it, and its twin under the `single` estimator."""
    return [
        Figure(name, studies, title, drawn, source, partial(layout, estimator="step")),
        Figure(
            f"{name}_single",
            studies,
            f"{title}, one sample at a time",
            f"{drawn} Here the step is a trial on one transition alone, so the other samples, "
            "momentum and weight decay add no noise.",
            source and "The gain paper did not draw this estimator.",
            partial(layout, estimator="single"),
        ),
    ]


VIEWS = (
    "How much one update lowers the TD loss k steps from a sample that it used: the whole curve, "
    "the neighbours alone, and the neighbours as a share of the sample's own gain. The marks on "
    "the right are random transitions of other episodes."
)

FIGURES = [
    *both_estimators(
        "fig01_supervised_gain",
        ("supervised",),
        "Figure 1. Gain under fixed targets",
        "How much one update lowers the loss k steps from a sample that it used, scored by the "
        "one-step TD loss and by the Monte-Carlo loss. The lower panels divide by the sample's own "
        "gain. The marks on the right are random transitions of other episodes.",
        "A broad peak about ten steps wide on each side. reg and td_star nearly coincide, mc leans "
        "to the future under the TD score only, and RMSProp dips below zero far out.",
        _supervised,
    ),
    *both_estimators(
        "fig02_evaluation_gain",
        ("evaluation",),
        "Figure 2. Gain in policy evaluation",
        VIEWS,
        "A spike at 0 with next to nothing beside it. RMSProp's spike is taller than Adam's, and "
        "its neighbours lose.",
        _evaluation,
    ),
    *both_estimators(
        "fig04_control_gain",
        ("control",),
        "Figure 4. Gain in online Q-learning",
        f"{VIEWS} Lighter lines are Q-learning on D*.",
        "Neighbours gain more than in policy evaluation, and less than under regression. Momentum "
        "resembles Adam, and plain SGD resembles RMSProp.",
        _control,
    ),
    *both_estimators(
        "control_early_gain",
        ("control",),
        "Gain early in online Q-learning",
        "Figure 4, from early updates alone: as many as an offline run makes or, where control is "
        "no longer than that, up to `snapshot_update`.",
        "Early in training, control's curve is already as broad as later on.",
        partial(_control, early=True),
    ),
    *both_estimators(
        "fig05_lambda_gain",
        ("td_lambda",),
        "Figure 5. Gain under TD(λ)",
        VIEWS,
        "Neighbours gain more as λ nears 1, and future ones more than past ones.",
        _lambdas,
    ),
    *both_estimators(
        "fig11_gain_over_training",
        ("control", "evaluation", "supervised"),
        "Figure 11. Gain through training",
        "TD gain by offset and training time, as a share of the run's mean own gain at 0. Offset 0 "
        "is blank, since it would drown the rest.",
        "After the first updates, the pattern barely changes.",
        _over_training,
    ),
]
