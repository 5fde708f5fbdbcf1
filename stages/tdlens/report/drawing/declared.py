"""The figures of the curves that probes declare."""

from functools import partial

import polars as pl

from tdlens.probes.declarations import Curve
from tdlens.report.drawing.figure import END, Figure, Layout, Panel, curves, xy
from tdlens.report.drawing.style import told_apart
from tdlens.report.loading import measures as m
from tdlens.report.loading.named import curves_of
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Stored


def curve_figures(results: Results) -> list[Figure]:
    """For each study, a figure of each curve that its runs' probes declared."""
    return [
        Figure(
            f"{study}_{curve.name}",
            (study,),
            f"{study}: {curve.words}",
            f"The {curve.words}, through training.",
            "",
            partial(_curve_layout, study, curve),
        )
        for study, arms in results.studies.items()
        for curve in curves_of(run for arm in arms for run in arm.runs)
    ]


def _curve_layout(study: str, curve: Curve, results: Results) -> Layout:
    def measure(run: Stored) -> pl.DataFrame:
        return xy(m.probed(run, curve.trace, curve.column)[0], "update", "value")

    arms, styles = told_apart(results, results.studies[study])
    series = curves(arms, measure, styles)
    return Layout([Panel("", "updates", curve.words, series, summary=("At the end", END))])
