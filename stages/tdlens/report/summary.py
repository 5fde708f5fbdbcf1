"""The few numbers and curves that `dvc metrics` and `dvc plots` compare across commits."""

import contextlib
import json
import math
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tdlens.report.catalogue import own_studies
from tdlens.report.client import Client
from tdlens.report.drawing import offsets
from tdlens.report.drawing.figure import Measure, columns, xy
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.named import MEASURES
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Stored, Untestable
from tdlens.report.stats.effects import Effect
from tdlens.report.stats.intervals import band
from tdlens.report.stats.verdicts import OUTCOMES, Verdict
from tdlens.report.tables import diverged_csv, expert_scores, write_csv

_OF_EACH_ARM = ("gain", "near_gain", "near_gain_single", "delta", "srank", "centred_srank", "score")
_TEMPLATE = Path(__file__).with_name("by_arm.json")
"""DVC's own templates give each commit one line."""


def write_summary(
    folder: Path, results: Results, verdicts: Sequence[Verdict], client: Client
) -> None:
    """It lists the arms of the user's own studies; without any, those of the client's headline."""
    folder.mkdir(parents=True)
    first, _ = client.headline(results)
    studies = {study: _titled(results, study) for study in own_studies(results, client) or [first]}
    tally = Counter(verdict.outcome for verdict in verdicts)
    experts = expert_scores(results).filter(player="expert").group_by("game", maintain_order=True)
    metrics = {
        "arms": {
            study: {name: _numbers(arm) for name, arm in arms.items()}
            for study, arms in studies.items()
            if arms
        },
        "claims": {outcome.replace(" ", "_"): tally[outcome] for outcome in OUTCOMES},
        "diverged": len(diverged_csv(results)),
        "expert_score": dict(experts.agg(pl.mean("score")).iter_rows()),
        "effect": {v.claim.id: v.effect for v in verdicts if v.tested and math.isfinite(v.effect)},
    }
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=1) + "\n", encoding="utf-8")
    shutil.copyfile(_TEMPLATE, folder / _TEMPLATE.name)
    part = next((part for part in results.parts if part.studies.get(first)), results)
    _, pooled = client.headline(part)
    for name, x, measure in (
        ("gain", "offset", _gain),
        ("srank", "update", columns("features", "update", "srank")),
    ):
        names = {"x": x, "mean": name}
        write_csv(_curve(pooled, measure).rename(names), folder / f"{name}.csv")
        curves = [
            _curve([arm], measure).with_columns(
                arm=pl.lit(f"{study}/{title}" if len(studies) > 1 else title)
            )
            for study, arms in studies.items()
            for title, arm in arms.items()
        ]
        empty = _curve([], measure).with_columns(arm=pl.lit(""))
        write_csv(pl.concat([empty, *curves]).rename(names), folder / f"{name}_by_arm.csv")


def _titled(results: Results, study: str) -> dict[str, Arm]:
    """A study's arms. Games with different networks or lengths are listed apart."""
    parts = [arms for part in results.parts if (arms := part.studies.get(study))]
    titled = {}
    for arms in parts:
        uses = Counter(arm.title for arm in arms)
        for arm in arms:
            title = arm.title if uses[arm.title] == 1 else arm.condition.name
            titled[f"{title} on {', '.join(sorted(arm.games))}" if parts[1:] else title] = arm
    return titled


def _numbers(arm: Arm) -> dict[str, float]:
    numbers = {}
    for name in _OF_EACH_ARM:
        with contextlib.suppress(Untestable):
            if len(seeds := Effect.of(arm, MEASURES[name].of).by_seed()):
                numbers[name] = float(seeds.mean())
    if len(arm.games) > 1:  # Their scores have no common scale.
        numbers.pop("score", None)
    return numbers


def _gain(run: Stored) -> pl.DataFrame:
    curve = m.gain_table(run).filter(estimator="step", scored_by="td")
    return offsets.binned(run, xy(curve.drop_nulls("offset"), "offset", "gain"))


def _curve(arms: Sequence[Arm], measure: Measure) -> pl.DataFrame:
    """Their mean, at the points that every arm has on each of its games."""
    tables = [table for arm in arms if len(table := arm.table(measure))]
    if not tables:
        return pl.DataFrame(schema={"x": pl.Float64, "mean": pl.Float64})
    parts = [set(part["x"]) for table in tables for part in table.partition_by("game")]
    shared = pl.col("x").is_in(sorted(set.intersection(*parts)))
    return band(pl.concat(tables).filter(shared)).select("x", "mean")
