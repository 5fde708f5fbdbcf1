"""Has a run learnt anything? The thresholds were set at the size `pilot`."""

import math
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from tdlens.report.loading import measures as m
from tdlens.report.loading.results import Arm, Results, Stored

LEAST_FORESIGHT = 0.1
CHANCE_ERRORS = 4
"""Foresight must also be so many standard errors of a correlation, 1/√steps, above zero."""
MOST_ERROR = 0.8
"""As a share of the error of the best prediction from the action alone."""
SCORE_ERRORS = 3
"""Standard errors of the difference by which an agent must lead random play and, if
it was scored, its own untrained network."""
LEAST_SHARE = 0.8
"""Of an arm's runs on a game. All of them then count: to drop a seed would be to choose it."""


class Test(NamedTuple):
    name: str
    value: float
    bound: float
    passed: bool


_KNOWN: WeakKeyDictionary[Stored, Test | None] = WeakKeyDictionary()


def learning_test(run: Stored, results: Results) -> Test | None:
    """None if the run recorded nothing that could tell."""
    if run not in _KNOWN:
        _KNOWN[run] = _test(run, results)
    return _KNOWN[run]


def _test(run: Stored, results: Results) -> Test | None:
    if run.has("classification"):
        error, bound = m.final(run, "classification", "error"), 0.5 - 0.5 / run.setting("classes")
        return Test("classification error", error, bound, error < bound)
    if run.has("evaluations") and len(chance := results.random_scores(run)):
        played = run.trace("evaluations")
        last, untrained = (
            played.filter(rows)["score"].to_numpy()
            for rows in (m.LAST_UPDATE, pl.col("update") == 0)
        )
        bound = max(_score_to_beat(last, rival) for rival in (chance, untrained) if len(rival))
        return Test("score", float(last.mean()), bound, bool(last.mean() > bound))
    if not run.has("held_out"):
        return None
    row = run.trace("held_out").row(-1, named=True)
    if row["bootstrapped"]:
        if math.isnan(row["foresight"]):  # The held-out rewards are all the same.
            return None
        bound = least_foresight(row["count"])
        return Test("foresight", row["foresight"], bound, row["foresight"] > bound)
    share = m.ratio(row["error"], row["action_error"])
    return Test("held-out error", share, MOST_ERROR, share < MOST_ERROR)


def _score_to_beat(scores: np.ndarray, rival: np.ndarray) -> float:
    own, other = (one.var(ddof=len(one) > 1) for one in (scores, rival))
    # A few episodes may agree by luck, so they count as no steadier than the rival's.
    noise = math.sqrt(max(own, other) / len(scores) + other / len(rival))
    return float(rival.mean() + SCORE_ERRORS * noise)


def least_foresight(steps: float) -> float:
    return max(LEAST_FORESIGHT, CHANCE_ERRORS / math.sqrt(steps))


def outcomes(arm: Arm, game: str, results: Results) -> list[bool]:
    """Of those of an arm's runs on a game that could be tested."""
    tests = (learning_test(run, results) for run in arm.runs if run.game == game)
    return [test.passed for test in tests if test]


def has_failed(arm: Arm, game: str, results: Results) -> bool:
    passed = outcomes(arm, game, results)
    return sum(passed) < LEAST_SHARE * len(passed) - 1e-9


def learnt_csv(results: Results) -> pl.DataFrame:
    rows = [
        (study, run.name, run.game, run.seed, *(learning_test(run, results) or [None] * 4))
        for study, arms in results.studies.items()
        for arm in arms
        if arm.trains
        for run in arm.runs
    ]
    schema = {"study": str, "run": str, "game": str, "seed": int, "test": str}
    schema |= {"value": float, "bound": float, "learnt": bool}
    return pl.DataFrame(rows, schema, orient="row").fill_nan(None)
