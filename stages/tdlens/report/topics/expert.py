"""The expert's learning curve."""

import polars as pl

from tdlens.report.declare import figure
from tdlens.report.drawing import plots
from tdlens.report.drawing.figure import LAST, Layout, Panel, Series, xy
from tdlens.report.drawing.style import PALETTE, Style
from tdlens.report.loading import measures as m
from tdlens.report.loading.results import Results


@figure(
    "expert_curve",
    (),
    "The expert's learning curve",
    "The mean score of the training episodes that end in each tenth of training. With several "
    "emulators it lags, and its first points hold only short episodes.",
    "Data-efficient Rainbow scores 1,204 on MsPacman after 100k steps without sticky actions; "
    "Dopamine's Rainbow scores 3,861 after 50M steps with them.",
)
def learning_curve(results: Results) -> Layout:
    curve = []
    for expert in results.experts.values():
        if expert.has("curve"):
            steps = expert.record.settings["steps"]
            rows = xy(m.binned(expert.trace("curve"), "step", "score", steps), "step", "score")
            curve.append(
                rows.with_columns(game=pl.lit(expert.game), seed=pl.lit(expert.seed, pl.Int64))
            )
    series = [Series(Style("Rainbow", PALETTE[0]), pl.concat(curve))] if curve else []
    summary = ("In the last tenth of training, the score", LAST)
    playing = plots.with_random_play(results, series)
    return Layout([Panel("", "steps", plots.SCORE, playing, "marked", summary=summary)], 4)
