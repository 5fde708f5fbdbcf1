"""The table of final errors on random labels, beside the gain paper's."""

import polars as pl

from tdlens.papers.arms import random_labels
from tdlens.report.loading import measures
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Untestable
from tdlens.report.stats.effects import Effect

PAPER_ERRORS = {
    "dataset_steps": {10_000: 0.105, 100_000: 0.227, 500_000: 0.342},
    "classes": {2: 0.144, 50: 0.161},
}
"""The gain paper's final errors on random labels (its section 3.4)."""


def label_errors(results: Results) -> pl.DataFrame:
    """Final errors on random labels: each cell, then by size and by N beside the paper's."""
    try:
        parts = results.in_each_part(random_labels, ["memorisation"])
    except Untestable:
        return pl.DataFrame()
    return pl.concat([_label_errors(labels) for _, labels in parts], how="vertical_relaxed")


def _label_errors(labels: list[Arm]) -> pl.DataFrame:
    games = " ".join(sorted({game for arm in labels for game in arm.games}))
    groups = [({key: arm[key] for key in PAPER_ERRORS}, [arm]) for arm in labels]
    for key, paper in PAPER_ERRORS.items():
        for value in sorted({arm[key] for arm in labels} | set(paper)):
            groups.append(({key: value}, [arm for arm in labels if arm[key] == value]))
    rows = []
    for cell, group in groups:
        errors = {
            (f"{run.game} {place}", run.seed): measures.final(run, "classification", "error")
            for place, arm in enumerate(group)
            for run in arm.runs
        }
        seeds = {seed for _, seed in errors}
        error, low, high = Effect(errors).estimate().interval if errors else (None, None, None)
        (key, value), *others = cell.items()
        rows.append(
            dict.fromkeys(PAPER_ERRORS)
            | cell
            | {"error": error, "low": low, "high": high, "seeds": len(seeds)}
            | {"paper": None if others else PAPER_ERRORS[key].get(value), "on_games": games}
        )
    return pl.DataFrame(rows).fill_nan(None)
