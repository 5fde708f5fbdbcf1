"""Scores: the expert's, the control agents', and figure 6."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from tdlens.analysis import measures as m
from tdlens.analysis.results import Arm, Results, Stored
from tdlens.figures.spec import LAST, Figure, Layout, Panel, Series, columns, curves, number, xy
from tdlens.figures.style import PALETTE, Look, looks

SCORE = "score (raw points)"
DRAWN = "Training episodes, exploration included, and evaluation episodes at the final ε."
_RANDOM = Look("random play", "#777777", "dotted", "x")
_ALL = pl.lit(True)


def training_scores(run: Stored, clock: str = "step") -> pl.DataFrame:
    total = run.record.settings["steps"] if clock == "step" else run.record.results["updates"]
    return xy(m.binned(run.trace("episodes"), clock, "score", total), clock, "score")


def with_random_play(results: Results, series: list[Series]) -> list[Series]:
    """The curves, and a level line at each of their games' random score."""
    if not series or not results.experts:
        return series
    rows = pl.concat([one.table for one in series])
    levels = {game: float(m.scores(e, "random").mean()) for game, e in results.experts.items()}
    ends = pl.DataFrame({"x": [0.0, rows["x"].max()]})
    level = (
        rows.select("game", seed=pl.col("seed").min().over("game"))
        .unique(maintain_order=True)
        .join(ends, how="cross", maintain_order="left_right")
        .with_columns(y=pl.col("game").replace_strict(levels))
    )
    return [*series, Series(_RANDOM, level)]


def score_panels(results: Results, arms: Sequence[Arm]) -> list[Panel]:
    styles = looks(arms)
    playing = with_random_play(results, curves(arms, training_scores, styles))
    final = curves(arms, number(lambda run: m.final(run, "evaluations", "score")), styles)
    final = with_random_play(results, final)
    return [
        Panel("While training", "steps", SCORE, playing, "marked"),
        Panel("At the end", SCORE, "", final, "dots", summary=("The final score", _ALL)),
    ]


def _control(results: Results) -> Layout:
    return Layout(score_panels(results, results.arms("control")))


def _withholding(results: Results) -> Layout:
    arms = results.arms("withholding")
    styles = looks(arms)
    errors = [
        replace(one, look=replace(look, label=f"{one.look.label}: {states}"))
        for states in ("withheld", "kept")
        for one in curves(arms, columns("withheld", "update", "loss", states=states), styles)
        for look in [replace(one.look, marker="X") if states == "withheld" else one.look.lighter()]
    ]
    title, summary = "TD error, withheld against kept", ("The final TD error", LAST)
    error = Panel(title, "updates", "mean one-step loss", errors, "marked", summary=summary)
    return Layout([*score_panels(results, arms), error])


def _experts(results: Results) -> Layout:
    curve = []
    for game, expert in results.experts.items():
        if expert.has("curve"):
            means = m.binned(
                expert.trace("curve"), "step", "score", expert.record.settings["steps"]
            )
            rows = xy(means, "step", "score")
            curve.append(rows.with_columns(game=pl.lit(game), seed=pl.lit(expert.seed, pl.Int64)))
    series = [Series(Look("Rainbow", PALETTE[0]), pl.concat(curve))] if curve else []
    summary = ("In the last tenth of training, the score", LAST)
    playing = with_random_play(results, series)
    return Layout([Panel("", "steps", SCORE, playing, "marked", summary=summary)])


EXPERT = Figure(
    "expert_curve",
    (),
    "The expert's learning curve",
    "The mean score of the training episodes that end in each tenth of training.",
    "Data-efficient Rainbow scores 1,204 on MsPacman after 100k steps without sticky actions; "
    "Dopamine's Rainbow scores 3,861 after 50M steps with them.",
    _experts,
)

FIGURES = [
    Figure(
        "control_returns",
        ("control",),
        "Scores of online Q-learning",
        DRAWN,
        "Agents trained with RMSProp score more than those trained with Adam.",
        _control,
    ),
    Figure(
        "fig06_withholding",
        ("withholding",),
        "Figure 6. Withholding states from training",
        "Scores of agents that may not train on a share p of their transitions, chosen by a hash "
        "of the RAM or, as a control, at random; and their TD error on what they never trained on.",
        "The larger p is, the lower the score. The paper has no random control.",
        _withholding,
    ),
]
