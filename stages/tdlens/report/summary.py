"""The few numbers and curves that `dvc metrics` and `dvc plots` compare across commits."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import pooled_evaluation
from tdlens.report.loading.results import Results, Stored
from tdlens.report.stats.intervals import bootstrap
from tdlens.report.stats.verdicts import Verdict
from tdlens.report.tables import diverged_csv, expert_scores


def write_summary(folder: Path, results: Results, verdicts: Sequence[Verdict]) -> None:
    folder.mkdir(parents=True)
    tally = Counter(verdict.verdict for verdict in verdicts)
    experts = expert_scores(results).filter(player="expert")
    metrics = {
        "claims": {name: tally[name] for name in ("supported", "contradicted", "inconclusive")},
        "diverged": len(diverged_csv(results)),
        "expert_score": dict(experts.select("game", "score").iter_rows()),
        "effect": {v.claim.id: v.effect for v in verdicts if math.isfinite(v.effect)},
    }
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=1) + "\n", encoding="utf-8")

    def gain(run: Stored) -> pl.DataFrame:
        curve = m.gain_table(run).filter(estimator="step", scored_by="td")
        return curve.drop_nulls("offset").select(x="offset", y="gain")

    def srank(run: Stored) -> pl.DataFrame:
        return run.trace("features").select(x="update", y=pl.col("srank").cast(pl.Float64))

    # DVC gives each commit one line, so each plot pools one study: policy evaluation if it is on.
    arms = pooled_evaluation(results) or next(iter(results.studies.values()), [])
    for name, x, measure in (("gain", "offset", gain), ("srank", "update", srank)):
        tables = [table for arm in arms if len(table := arm.table(measure))]
        curve = pl.DataFrame(schema=[x, name])
        if tables:
            curve = bootstrap(pl.concat(tables)).select(**{x: "x", name: "mean"})
        curve.write_csv(folder / f"{name}.csv")
