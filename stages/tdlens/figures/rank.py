"""The rank poster's figures, and those that join rank to gain."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import polars as pl

from tdlens.analysis import arms as named
from tdlens.analysis import measures as m
from tdlens.analysis.results import REMEDIES, Arm, Results, Stored, Untestable
from tdlens.figures.gain import gain_panel
from tdlens.figures.returns import SCORE, training_scores, with_random_play
from tdlens.figures.spec import LAST, Figure, Layout, Measure, Panel, Series, columns, curves, xy
from tdlens.figures.style import PALETTE, Look, describe, looks

_END = pl.col("x") == pl.col("x").max().over("game", "seed")
_VIEWS = {
    "srank": ("features", "srank", "srank of the features", "linear"),
    "ratio": ("features", "Singular-value ratio", "σ₁ ÷ σ a fifth of the way down", "log"),
    "loss": ("loss", "Training error", "mean loss", "log"),
    "error": ("exact", "Error to Q*", "root mean square error", "log"),
    "return": ("exact", "Greedy return", "discounted return", "linear"),
    "lyle_rank": ("features", "Lyle's rank", "singular values above the threshold", "linear"),
    "entropy_rank": ("features", "Entropy rank", "exp of the spectrum's entropy", "linear"),
    "dormant": ("features", "Dormant units", "share of hidden units", "linear"),
    "dr3": ("features", "DR3's product", "mean φ(s)·φ(s′)", "log"),
}


def view(arms: Sequence[Arm], styles: Sequence[Look], name: str, clock: str = "updates") -> Panel:
    """One measure through training, by `updates`, by `iterations` or by environment `steps`."""
    trace, title, unit, scale = _VIEWS[name]

    def measure(run: Stored) -> pl.DataFrame:
        settings, x = run.record.settings, pl.col("update")
        if clock == "steps":
            x = settings["warmup"] + x / settings["updates_per_step"]
        elif clock == "iterations":
            # A regression has no iterations; it takes the longest that it is drawn beside.
            x = x / settings.get("target_period", max(arm["target_period"] or 1 for arm in arms))
        return xy(run.trace(trace), x, name)

    series = curves(arms, measure, styles)
    summary = (f"{title} at the end", _END)
    return Panel(title, clock, unit, series, y_scale=scale, summary=summary)  # type: ignore[arg-type]


def every_measure(arms: Sequence[Arm], styles: Sequence[Look] = ()) -> Layout:
    names = ("srank", "ratio", "lyle_rank", "entropy_rank", "dormant", "dr3")
    return Layout([view(arms, styles or looks(arms), name) for name in names])


def _offline(results: Results) -> Layout:
    base = named.rank_base(results)
    arms = results.variants("rank", base, "target_period", "updates")
    styles = looks(arms, "updates")
    return Layout([view(arms, styles, name, "iterations") for name in ("srank", "ratio", "loss")])


def _control_arms(results: Results) -> tuple[list[Arm], list[Look]]:
    wanted: dict[Look, Callable[[Results], Arm]] = {
        Look("q_learning", PALETTE[0]): named.rank_base,
        Look("mc: no bootstrapping", PALETTE[1]): partial(named.rank_base, objective="mc"),
        Look("sarsa: a fixed policy", PALETTE[4]): partial(named.rank_base, objective="sarsa"),
        Look("q_learning, fresh weights at each iteration", PALETTE[6]): named.rank_fresh,
        Look("q_learning with the penalty", PALETTE[5]): named.rank_penalised,
    }
    found = {}
    for look, find in wanted.items():
        with contextlib.suppress(Untestable):
            found[find(results)] = look
    return list(found), list(found.values())


def _controls(results: Results) -> Layout:
    arms, styles = _control_arms(results)
    return Layout([view(arms, styles, name) for name in ("srank", "ratio", "loss")])


def _online(results: Results) -> Layout:
    arms = sorted(results.arms("rank", "online"), key=lambda arm: arm["updates_per_step"])
    styles, panels = looks(arms), []
    for clock in ("steps", "updates"):
        scores = curves(arms, partial(training_scores, clock=clock.removesuffix("s")), styles)
        row = [view(arms, styles, name, clock) for name in ("srank", "loss")]
        row.append(Panel("Score", clock, SCORE, with_random_play(results, scores), "marked"))
        panels += row if clock == "steps" else [replace(panel, summary=None) for panel in row]
    evaluated = curves(arms, columns("evaluations", "step", "score"), styles)
    return Layout(panels, quoted=[Panel("", "", "", evaluated, summary=("The final score", _END))])


def _gridworld(results: Results) -> Layout:
    arms = results.arms("rank", "gridworld")
    styles = looks(arms, "updates")
    panels = [view(arms, styles, name, "iterations") for name in ("srank", "error", "return")]
    best = [Look("optimal policy", "#777777", "dotted")]
    ends = view(arms[:1], best, "return", "iterations").series
    levels = curves(arms[:1], columns("exact", "update", "optimal_return"), best)
    for line, level in zip(ends, levels, strict=True):
        panels[2].series.append(replace(line, table=line.table.with_columns(level.table["y"])))
    return Layout(panels)


def _theory(results: Results) -> Layout:
    arm = results.one("rank", "theory")
    cases = {
        "commuting": Look("kernel: commuting, semi-definite", PALETTE[4]),
        "gridworld": Look("kernel: the gridworld's P", PALETTE[6]),
        "counterexample": Look("kernel: S = diag(0.3, −0.9)", PALETTE[3]),
        "bootstrapped": Look("deep linear: bootstrapped", PALETTE[0]),
        "supervised": Look("deep linear: regression to Q*", PALETTE[2]),
    }

    def panel(title: str, y: str, *names: str) -> Panel:
        series = [
            one
            for case in names
            for one in curves([arm], columns("theory", "iteration", y, case=case), [cases[case]])
        ]
        unit = "srank" if y == "srank" else "large ÷ small singular value"
        summary = (f"{title}: the final value", LAST) if y == "srank" else None
        return Panel(title, "iterations", unit, series, summary=summary)

    kernel, linear = ("commuting", "gridworld"), ("bootstrapped", "supervised")
    return Layout(
        [
            panel("Kernel model, srank of M_k", "srank", *kernel),
            panel("Kernel model, ratio", "ratio", *kernel),
            panel("Where the result fails", "ratio", "counterexample"),
            panel("Deep linear model, srank", "srank", *linear),
            panel("Deep linear model, ratio", "ratio", *linear),
        ]
    )


def _point(estimator: str) -> Measure:
    return lambda run: pl.DataFrame(
        {"x": [m.final(run, "features", "srank")], "y": [m.shape(run, estimator, "near")]}
    )


def _gain_against_rank(results: Results) -> Layout:
    fixed = results.arms("supervised") + results.arms("evaluation")
    sweep = results.arms("td_lambda")
    arms, styles = fixed + sweep, looks(fixed, by_objective=True) + looks(sweep)
    panels, quoted = [], []
    for estimator in ("step", "single"):
        series = curves(arms, _point(estimator), styles)
        unit = "near TD gain ÷ own gain at 0"
        panels.append(Panel(f"{estimator} estimator", "final srank", unit, series, "scatter"))
        if series:
            across = m.rank_correlations(pl.concat([one.table for one in series]))
            words = f"Under {estimator}, the rank correlation between srank and near gain"
            line = Series(Look("the runs of one game and seed"), across)
            quoted.append(Panel("", "", "", [line], summary=(words, pl.lit(True))))
    return Layout(panels, quoted=quoted)


def _remedies(results: Results) -> Layout:
    arms = [
        named.rank_base(results),
        *(a for k in REMEDIES for a in named.rank_variants(results, k)),
    ]
    arms = [arm for arm in arms if arm["reset_period"] != arm["target_period"]]
    colours = (PALETTE[0], PALETTE[5], PALETTE[2], PALETTE[3], PALETTE[6], PALETTE[1])
    styles = [
        Look(describe(arm, REMEDIES) or "no remedy", colours[place % len(colours)])
        for place, arm in enumerate(arms)
    ]
    shape = partial(gain_panel, arms, peak=False, scaled=True, styles=styles)
    single = shape("single", "Gain, single estimator")
    return Layout(
        [
            view(arms, styles, "srank"),
            replace(shape("step", "Gain, step estimator"), summary=None),
            single,
        ]
    )


_RANK = ("rank",)
FIGURES = [
    Figure(
        "rank_offline",
        _RANK,
        "Rank on D*, by gradient steps an iteration",
        "Q-learning without weight decay. An iteration is the time between two target refreshes.",
        "srank falls, large singular values pull away, and the training error rises; all the more "
        "with more steps an iteration.",
        _offline,
    ),
    Figure(
        "rank_controls",
        _RANK,
        "Is it bootstrapping? Three controls and the penalty",
        "The same run with Monte-Carlo targets, with a fixed policy, with weights drawn afresh at "
        "each iteration, and with the penalty on σ²max − σ²min.",
        "Only Monte-Carlo targets and the penalty keep srank up.",
        _controls,
    ),
    Figure(
        "rank_measures",
        _RANK,
        "Other measures of the same features",
        "The runs of the controls under every measure that the feature probe takes.",
        "The poster reports srank and the ratio only.",
        lambda results: every_measure(*_control_arms(results)),
    ),
    Figure(
        "rank_online",
        _RANK,
        "Rank online, by updates a step",
        "Online Q-learning without weight decay, against environment steps and against updates.",
        "More updates a step give a lower srank, a larger training error and a lower score.",
        _online,
    ),
    Figure(
        "rank_gridworld",
        _RANK,
        "Rank on the gridworld",
        "Fitted Q-iteration against regression to the exact Q*. The return is the greedy policy's, "
        "solved exactly. The regression takes as many steps as the longer Q-iteration.",
        "Bootstrapping ends at a lower srank than regression, and lower still with longer "
        "iterations.",
        _gridworld,
    ),
    Figure(
        "rank_theory",
        _RANK,
        "The two models of rank collapse",
        "Kernel regression's M_k = Σ Sⁱ, whose singular values must draw apart if S is positive "
        "semi-definite and need not otherwise; and the features of a deep linear network, whose "
        "srank can barely move, since directions that never learn keep their first size.",
        "Both models lose rank when they bootstrap.",
        _theory,
    ),
    Figure(
        "rank_remedies",
        _RANK,
        "What the remedies do to rank and to gain",
        "Q-learning on D* with the singular-value penalty, with LayerNorm, and with resets.",
        "The poster finds that its penalty keeps srank up. Neither source measures gain under it.",
        _remedies,
    ),
    Figure(
        "rank_against_gain",
        ("rank", "evaluation", "supervised", "td_lambda"),
        "Near gain against rank",
        "Each mark is one run: its final srank, and its near gain as a share of its own gain at 0.",
        "Neither source measures both.",
        _gain_against_rank,
    ),
]
