"""The rank poster's experiments on the gridworld."""

from dataclasses import replace

from tdlens.papers.rank_sweeps import LENGTHS, RANK, SRANK_SLOPE, srank_by_period
from tdlens.papers.ways import SRANKS
from tdlens.report.declare import claim, figure
from tdlens.report.drawing import plots
from tdlens.report.drawing.figure import Layout, columns, curves
from tdlens.report.drawing.style import Style, styles_of
from tdlens.report.loading import measures as m
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Untestable
from tdlens.report.stats.effects import Effect, difference
from tdlens.report.stats.verdicts import below


@figure(
    "rank_gridworld",
    RANK,
    "Rank on the gridworld",
    "Q* is the exact solution, and the return is the greedy policy's, solved exactly.",
    "Bootstrapping ends at a lower srank than regression, and lower still with longer iterations.",
)
def gridworld(results: Results) -> Layout:
    if not (arms := results.arms("rank", "gridworld")):
        raise Untestable("`rank` has no runs on the gridworld")
    notes = {
        "q_learning": "q_learning is fitted Q-iteration.",
        "reg": "reg is regression to Q*, whose updates are counted in the longest iterations.",
    }
    styles = [
        style.noted(notes.get(arm["objective"], ""))
        for arm, style in zip(arms, styles_of(arms, "updates"), strict=True)
    ]
    names = ("srank", "centred_srank", "error", "return")
    panels = [plots.rank_panel(arms, styles, name, "iterations") for name in names]
    best = [Style("optimal policy", "#777777", "dotted")]
    ends = plots.rank_panel(arms[:1], best, "return", "iterations").series
    levels = curves(arms[:1], columns("exact", "update", "optimal_return"), best)
    for line, level in zip(ends, levels, strict=True):
        panels[-1].series.append(replace(line, table=line.table.with_columns(level.table["y"])))
    return Layout(panels, 2)


@claim("R1b", below(), gridworld, "difference in final srank", SRANKS, grain=1)
def srank_against_optimal(results: Results, srank: str) -> Effect:
    """On the gridworld, Q-iteration ends at a lower srank than regression to Q*."""
    regressed = results.one("rank", "gridworld", objective="reg")
    as_long = results.one("rank", "gridworld", objective="q_learning", updates=regressed["updates"])
    return difference(as_long, regressed, m.final_feature(srank))


@claim("R2c", below(), gridworld, SRANK_SLOPE, SRANKS, LENGTHS, grain=0.25)
def gridworld_srank(results: Results, srank: str, at: str) -> Effect:
    """On the gridworld, more steps an iteration end at a lower srank."""
    return srank_by_period(results, "gridworld", srank, at)
