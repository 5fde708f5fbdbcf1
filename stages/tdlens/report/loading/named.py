"""The numbers of a run that a hypothesis or `tdlens compare` can ask for by name."""

import re
from functools import partial
from typing import NamedTuple

from tdlens.errors import UserError
from tdlens.report.loading import measures as m
from tdlens.report.loading.stored import Scalar, Stored
from tdlens.settings import suggest


class Measure(NamedTuple):
    words: str
    of: Scalar
    figure: str = ""
    """Which of a study's figures shows it."""
    grain: float = 0


def _gains(suffix: str, estimator: str, how: str) -> dict[str, Measure]:
    figure, share = f"gain{suffix}", f"as a share of own gain at 0{how}"
    return {
        f"gain{suffix}": Measure(f"TD gain at 0{how}", m.gain_of(estimator, "self"), figure),
        **{
            f"{band}_gain{suffix}": Measure(
                f"{band} gain {share}", m.shape_of(estimator, band), figure
            )
            for band in ("near", "far")
        },
    }


_AT_THE_END = {
    "srank": ("features", "srank", "srank", "rank"),
    "centred_srank": ("features", "centred_srank", "centred srank", "rank"),
    "lyle_rank": ("features", "lyle_rank", "Lyle's rank", "rank"),
    "entropy_rank": ("features", "entropy_rank", "entropy rank", "rank"),
    "dormant": ("features", "dormant", "share of dormant units", "rank"),
    "dr3_cosine": ("features", "dr3_cosine", "DR3 cosine", "rank"),
    "capacity_error": ("capacity", "error", "error on new targets", "capacity"),
    "foresight": ("held_out", "foresight", "foresight", "learning"),
    "gap": ("held_out", "gap", "generalisation gap", "learning"),
    "score": ("evaluations", "score", "score", "scores"),
}


def _grain(column: str) -> float:
    return 1 if column.removesuffix("_mean") in ("srank", "centred_srank", "lyle_rank") else 0


def _of_column(name: str, trace: str, column: str, words: str, figure: str) -> dict[str, Measure]:
    """Its value at the end, and its mean."""
    final, mean = (partial(read, trace=trace, column=column) for read in (m.final, m.settled_mean))
    return {
        name: Measure(f"final {words}", final, figure, _grain(column)),
        f"{name}_mean": Measure(f"mean {words}", mean, figure, _grain(column)),
    }


MEASURES = {
    **_gains("", "step", ""),
    **_gains("_single", "single", ", one sample at a time"),
    **_gains("_excess", "excess", ", over the update's baseline"),
    "lasting_gain": Measure("lasting gain", m.lasting_gain),
    "reach": Measure("near same-output reach", m.reach, "reach"),
    "unrelated_reach": Measure(
        "same-output reach to other episodes", partial(m.reach, unrelated=True), "reach"
    ),
    "centred_reach": Measure("centred reach", m.centred_reach, "reach"),
    "delta": Measure("mean |Δ| over the spread of predictions", m.delta_spread, "delta"),
    "interference": Measure("late interference", m.late_interference, "interference"),
    "interference_cosine": Measure(
        "late interference, as a cosine",
        partial(m.late_interference, column="cosine"),
        "interference",
    ),
    "churn": Measure("policy churn", m.churn, "churn"),
    "loss": Measure("late training loss", m.late_loss),
    **{
        name: measure
        for stem, where in _AT_THE_END.items()
        for name, measure in _of_column(stem, *where).items()
    },
}
USUAL = (
    *("gain", "near_gain", "near_gain_single", "near_gain_excess", "reach", "centred_reach"),
    *("delta", "srank", "centred_srank", "dormant", "interference_cosine", "churn"),
    *("capacity_error", "score"),
)
"""Those that are shown when none is asked for."""


def named(name: str) -> Measure:
    """One of `MEASURES`, or any trace's column, as `trace.column` or `trace.column_mean`."""
    if parts := re.fullmatch(r"(\w+)\.(\w+)", name):
        trace, column = parts.groups()
        return Measure(f"`{name}`", partial(_any_column, trace, column), grain=_grain(column))
    if name not in MEASURES:
        raise UserError(f"There is no measure `{name}`. {suggest(name, MEASURES)}")
    return MEASURES[name]


def _any_column(trace: str, column: str, run: Stored) -> float:
    """A probe may itself have a column whose name ends in `_mean`."""
    if column.endswith("_mean") and column not in run.trace(trace).columns:
        return m.settled_mean(run, trace, column.removesuffix("_mean"))
    return m.final(run, trace, column)
