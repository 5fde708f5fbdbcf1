"""The CSV files of a report that are not a figure's."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from tdlens.analysis import arms as named
from tdlens.analysis import measures
from tdlens.analysis.effects import Effect
from tdlens.analysis.intervals import student
from tdlens.analysis.judge import Verdict
from tdlens.analysis.results import PROBE_KEYS, Arm, Results, Untestable

PAPER_ERRORS = {
    "dataset_steps": {10_000: 0.105, 100_000: 0.227, 500_000: 0.342},
    "classes": {2: 0.144, 50: 0.161},
}
"""The gain paper's final errors on random labels (its section 3.4)."""


def varying_keys(arms: Sequence[Arm]) -> list[str]:
    """The settings, other than objective and optimiser, that tell these arms apart."""
    changed = dict.fromkeys(key for arm in arms for key in arm.condition.changed)
    keys = [key for key in changed if len({arm[key] for arm in arms}) > 1]
    learnt = [key for key in keys if key not in PROBE_KEYS]
    marks = {
        (arm.condition.source, *(arm[key] for key in ("objective", "optimizer", *learnt)))
        for arm in arms
    }
    return learnt if len(marks) == len(arms) else keys


def gain_csv(arms: Sequence[Arm]) -> pl.DataFrame:
    """Mean gain for each seed. Any other setting that the study varies gets a column at the end."""
    extra = [key for key in varying_keys(arms) if key != "lambda"]
    tables = []
    for arm in arms:
        if not (table := arm.table(measures.gain_table)).is_empty():
            tables.append(
                table.drop_nulls("offset").select(
                    "game",
                    *(pl.lit(arm[key]).alias(key) for key in ("objective", "optimizer")),
                    pl.lit(arm["lambda"], pl.Float64).alias("lambda"),
                    *("seed", "estimator", "scored_by", "offset", "gain"),
                    *(pl.lit(arm[key]).alias(key) for key in extra),
                )
            )
    return pl.concat(tables, how="vertical_relaxed") if tables else pl.DataFrame()


def claims_csv(verdicts: Sequence[Verdict]) -> pl.DataFrame:
    rows = [
        {"id": v.claim.id, "verdict": v.verdict, "effect": v.effect, "low": v.low, "high": v.high}
        | {"seeds": v.seeds, "games": v.games, "claim": v.claim.statement}
        | {"measure": v.claim.measure, "holds_if": str(v.claim.region), "note": v.note or None}
        for v in verdicts
    ]
    return pl.DataFrame(rows, infer_schema_length=None).fill_nan(None)


def claims_by_game_csv(judged: Iterable[Mapping[str, Verdict]]) -> pl.DataFrame:
    pairs = [pair for claim in judged for pair in claim.items()]
    if not pairs:
        return pl.DataFrame()
    games, verdicts = zip(*pairs, strict=True)
    table = claims_csv(verdicts).drop("games", "claim", "measure")
    return table.insert_column(1, pl.Series("game", games))


def label_errors(results: Results) -> pl.DataFrame:
    """Final errors on random labels: each cell, then by size and by N beside the paper's."""
    try:
        labels = named.labels(results)
    except Untestable:
        return pl.DataFrame()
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
        seeds = Effect(errors).by_seed()
        error, low, high = student(seeds) if len(seeds) else (None, None, None)
        (key, value), *others = cell.items()
        rows.append(
            dict.fromkeys(PAPER_ERRORS)
            | cell
            | {"error": error, "low": low, "high": high, "seeds": len(seeds)}
            | {"paper": None if others else PAPER_ERRORS[key].get(value)}
        )
    return pl.DataFrame(rows).fill_nan(None)


def diverged_csv(results: Results) -> pl.DataFrame:
    rows = [(study, run.name, run.diverged_at) for study, run in results.every_run()]
    schema = {"study": pl.String, "run": pl.String, "update": pl.Int64}
    return pl.DataFrame(rows, schema, orient="row").drop_nulls("update")


def expert_scores(results: Results) -> pl.DataFrame:
    """Mean scores with 95% t intervals over evaluation episodes."""
    rows = []
    for game, expert in results.experts.items():
        for player in ("expert", "random"):
            values = measures.scores(expert, player)
            interval = student(values)
            rows.append(
                {"game": game, "player": player, "score": interval.mean}
                | {"low": interval.low, "high": interval.high, "episodes": len(values)}
            )
    schema = dict.fromkeys(["game", "player"], pl.String) | dict.fromkeys(
        ["score", "low", "high"], pl.Float64
    )
    return pl.DataFrame(rows, schema | {"episodes": pl.Int64}).fill_nan(None)
