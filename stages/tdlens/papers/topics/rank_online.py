"""The rank poster's online experiment."""

import math
from dataclasses import replace
from functools import partial

from tdlens.papers.effects import log_of, score_gap
from tdlens.papers.rank_sweeps import LOSS_SLOPE, RANK, SRANK_SLOPE, decay
from tdlens.papers.ways import SRANKS
from tdlens.report.declare import RELATIVE, claim, figure
from tdlens.report.drawing import plots
from tdlens.report.drawing.figure import Layout, Panel, curves
from tdlens.report.drawing.style import styles_of
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results
from tdlens.report.stats.effects import Effect, slope
from tdlens.report.stats.verdicts import above, below


def _online_by_rate(results: Results) -> list[Arm]:
    return results.sweep("rank", "updates_per_step", source="online")


@figure(
    "rank_online",
    RANK,
    "Rank online, by updates a step",
    "Online Q-learning, against environment steps and against updates.",
    "More updates a step give a lower srank, a larger training error and a lower score.",
)
def online(results: Results) -> Layout:
    arms = sorted(results.arms("rank", "online"), key=lambda arm: arm["updates_per_step"])
    styles, panels = styles_of(arms), []
    for clock in ("steps", "updates"):
        scores = curves(arms, partial(plots.training_scores, clock=clock.removesuffix("s")), styles)
        row = [
            plots.rank_panel(arms, styles, name, clock)
            for name in ("srank", "centred_srank", "loss")
        ]
        row.append(
            Panel("Score", clock, plots.SCORE, plots.with_random_play(results, scores), "marked")
        )
        panels += row if clock == "steps" else [replace(panel, summary=None) for panel in row]
    return Layout([*panels, plots.score_panels(results, arms)[1]], 4, decay(arms))


@claim("R2b", below(), online, SRANK_SLOPE, SRANKS, grain=0.5)
def online_srank(results: Results, srank: str) -> Effect:
    """Online, more updates a step end at a lower srank."""
    return slope(_online_by_rate(results), "updates_per_step", m.final_feature(srank), math.log2)


@claim("R3b", above(), online, LOSS_SLOPE)
def online_loss(results: Results) -> Effect:
    """Online, more updates a step leave a larger training TD error."""
    return slope(_online_by_rate(results), "updates_per_step", log_of(m.late_loss), math.log2)


@claim("R3c", below(), online, f"{RELATIVE} of final score, most against fewest")
def online_score(results: Results) -> Effect:
    """Online, more updates a step lower the score."""
    sweep = _online_by_rate(results)
    return score_gap(sweep[-1], sweep[0])
