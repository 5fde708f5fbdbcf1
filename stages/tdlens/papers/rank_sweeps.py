"""What the rank poster's experiments share: srank against the length of an iteration."""

import math
from dataclasses import replace
from functools import partial

from tdlens.report.declare import Way
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Scalar, Untestable
from tdlens.report.stats.effects import Effect, slope

RANK = ("rank",)
SRANK_SLOPE = "change in final srank for each doubling"
LOSS_SLOPE = "change in log late loss for each doubling"
LENGTHS = (Way("", {"at": "end"}), Way("-equal", {"at": "equal"}, "after equal updates"))
"""The poster gives every run as many iterations, so longer iterations also train for longer."""


def by_period(results: Results, source: str) -> list[Arm]:
    """Q-learning by gradient steps an iteration."""
    return results.sweep("rank", "target_period", "updates", source=source, objective="q_learning")


def shared_updates(arms: list[Arm], trace: str) -> list[int]:
    """Those at which every run has a row of this trace, from 0."""
    each = [{*run.trace(trace)["update"]} for arm in arms for run in arm.runs]
    if len(shared := sorted({0, *(set.intersection(*each) if each else ())})) < 2:
        raise Untestable("its runs were never measured after the same number of updates")
    return shared


def period_slope(arms: list[Arm], measure: Scalar, until: int | None) -> Effect:
    effect = slope(arms, "target_period", measure, math.log2)
    notes = (f"All are read at update {until:,}.",) if until else ()
    return replace(effect, notes=notes + effect.notes)


def srank_by_period(results: Results, source: str, srank: str, at: str) -> Effect:
    arms = by_period(results, source)
    until = shared_updates(arms, "features")[-1] if at == "equal" else None
    final = partial(m.final, trace="features", column=srank, until=until or math.inf)
    return period_slope(arms, final, until)


def decay(arms: list[Arm]) -> str:
    """Weight decay lowers srank by itself."""
    return "" if any(arm["weight_decay"] for arm in arms) else "Without weight decay."
