"""A study's traces, for a notebook."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

import polars as pl

from tdlens.errors import UserError
from tdlens.params import load_params
from tdlens.report.loading.results import study_arms
from tdlens.settings import suggest

_ALWAYS = ("objective", "optimizer", "network", "lr")


def load_traces(
    study: str,
    trace: str = "gain",
    *,
    settings: Sequence[str] = (),
    size: str | None = None,
    project: str | Path = ".",
) -> pl.DataFrame:
    """One trace of every run that `params.yaml` lists for a study, diverged runs included.

    Each row also has `run`, `game`, `seed`, `source` and `diverged`, the objective, optimiser,
    network and rate, each setting that the study changes, and those named in `settings`. A setting
    that shares its name with a column of the trace ends in `_setting`.
    """
    with contextlib.chdir(project):
        params = load_params(size=size, study=[study])
        arms = study_arms(params, size or params["size"], study)
        runs = [(arm, run) for arm in arms for run in arm.runs + arm.diverged]
        known = {key for arm, run in runs for key in arm.condition.values | run.record.settings}
        for key in set(settings) - known:
            raise UserError(f"No run of `{study}` has the setting `{key}`. {suggest(key, known)}")
        tables = [(arm, run, run.trace(trace)) for arm, run in runs if run.has(trace)]
    if not tables:
        files = {Path(file) for _, run in runs for file in run.record.files}
        traces = sorted(file.stem for file in files if file.suffix == ".parquet")
        raise UserError(f"No run of `{study}` has the trace `{trace}`. {suggest(trace, traces)}")
    keys = [*_ALWAYS, *(key for arm in arms for key in arm.condition.changed), *settings]
    labelled = []
    for arm, run, table in tables:
        labels = {"run": run.name, "game": run.game, "seed": run.seed}
        labels |= {"source": arm.condition.source, "diverged": run.diverged_at is not None}
        labels |= {key: run.record.settings.get(key, arm[key]) for key in keys}
        columns = [pl.lit(v).alias(f"{k}_setting" if k in table else k) for k, v in labels.items()]
        labelled.append(table.select(*columns, pl.all()))
    return pl.concat(labelled, how="diagonal_relaxed")
