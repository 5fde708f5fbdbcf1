"""Δ through training (figures 3 and 14), and the error on random labels."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tdlens.analysis import arms as named
from tdlens.analysis import measures as m
from tdlens.analysis.results import Arm, Results, Stored
from tdlens.figures.spec import (
    LAST,
    Figure,
    Layout,
    Panel,
    columns,
    curves,
    heat_maps,
    number,
    shared_games,
)
from tdlens.figures.style import Look, describe, looks

_MERGED = 0.0033
"""The bins within this of zero are drawn as one; each would be thinner than a line."""


def _cells(run: Stored) -> pl.DataFrame:
    phases = run.trace("delta_sums").select("update", x=pl.col("update").shift(fill_value=0))
    shares = m.delta_shares(run, _MERGED).join(phases, on="update", maintain_order="left")
    width = pl.col("high") - pl.col("low")
    return (
        shares.filter(width.is_finite())
        .select("x", x_end="update", y="low", y_end="high", value=pl.col("share") / width)
        .cast(pl.Float64)
    )


def _beyond(run: Stored) -> float:
    """The share of Δ that lies off the plot."""
    bins = run.trace("delta")
    outside = bins.filter((pl.col("low") >= 10) | (pl.col("high") <= -10))
    return m.ratio(float(outside["count"].sum()), float(bins["count"].sum()))


def delta_maps(arms: Sequence[Arm], styles: Sequence[Look]) -> Layout:
    series, every = heat_maps(arms, _cells, styles), pl.lit(True)
    panels = [
        Panel(one.look.label, "updates", "Δ", [one], "heat", y_scale="symlog", value="density of Δ")
        for one in series
    ]
    if common := shared_games(series):
        panels = [panel.on(common) for panel in panels]
    quoted = [
        Panel("", "", "", curves(arms, number(measure), styles), summary=(words, every))
        for words, measure in (
            ("Mean |Δ| over the spread of predictions", m.delta_spread),
            ("Mean Δ over mean |Δ|", m.delta_lean),
        )
    ]
    off = max((y for s in curves(arms, number(_beyond), styles) for y in s.table["y"]), default=0)
    remark = f"Up to {off:.2%} of a run's Δ lies beyond ±10." if off else ""
    return Layout(panels, quoted=quoted, remark=remark)


def _overview(results: Results) -> Layout:
    labels = results.arms("memorisation", objective="random_labels")
    sweep = sorted(results.arms("td_lambda", objective="td_lambda"), key=lambda arm: arm["lambda"])
    arms = [
        *sorted(labels, key=lambda arm: (named.dataset_size(arm), arm["classes"]))[-1:],
        *results.arms("evaluation", objective="q_learning", optimizer="adam")[:1],
        *results.arms("evaluation", objective="sarsa", optimizer="adam")[:1],
        *results.arms("supervised", objective="mc", optimizer="adam")[:1],
        *dict.fromkeys(sweep[len(sweep) // 2 :][:1] + sweep[-1:]),
    ]
    keys = ["objective", "classes", "lambda", "optimizer"]
    return delta_maps(arms, [Look(describe(arm, keys)) for arm in arms])


def _by_lambda(results: Results) -> Layout:
    arms = results.arms("td_lambda")
    return delta_maps(arms, looks(arms))


def _errors(results: Results) -> Layout:
    arms = results.arms("memorisation")
    error = curves(arms, columns("classification", "update", "error"))
    loss = curves(arms, columns("loss", "update", "loss"))
    errors = Panel("Error", "updates", "share of training states misclassified", error, "marked")
    return Layout(
        [
            replace(errors, summary=("The final error", LAST)),
            Panel("Loss", "updates", "cross-entropy (nats)", loss, "marked"),
        ]
    )


DRAWN = (
    "How far a state's prediction drifts between two updates that use it, through training. A "
    "table would keep it at exactly 0. The vertical axis is linear within ±0.01 and logarithmic "
    "beyond."
)

FIGURES = [
    Figure(
        "fig03_delta",
        ("evaluation", "memorisation", "supervised", "td_lambda"),
        "Figure 3. Δ, the change since the last visit",
        f"{DRAWN} For random labels, the prediction is the labelled class's logit.",
        "Random labels keep Δ tightly at 0. TD spreads it more, and Monte-Carlo and large λ more "
        "again; positive values are the more common.",
        _overview,
    ),
    Figure(
        "fig14_lambda_delta",
        ("td_lambda",),
        "Figure 14. Δ for each λ",
        DRAWN,
        "Δ spreads out as λ grows.",
        _by_lambda,
    ),
    Figure(
        "memorisation_error",
        ("memorisation",),
        "Memorising random labels",
        "A classifier's error and loss on its own training states, whose N labels are random.",
        "The error never reaches 0. It grows from 10.5% on 10k states to 34.2% on 500k, and moves "
        "by under 2 points between N = 2 and N = 50.",
        _errors,
    ),
]
