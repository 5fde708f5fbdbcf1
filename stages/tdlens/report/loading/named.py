"""The numbers of a run that a hypothesis or `tdlens compare` can ask for by name."""

import re
from functools import partial
from typing import NamedTuple

from tdlens.errors import UserError
from tdlens.report.loading import measures as m
from tdlens.report.loading.results import Scalar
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


def _final(trace: str, column: str, words: str, figure: str, grain: float = 0) -> Measure:
    return Measure(f"final {words}", partial(m.final, trace=trace, column=column), figure, grain)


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
    "srank": _final("features", "srank", "srank", "rank", 1),
    "centred_srank": _final("features", "centred_srank", "centred srank", "rank", 1),
    "lyle_rank": _final("features", "lyle_rank", "Lyle's rank", "rank", 1),
    "entropy_rank": _final("features", "entropy_rank", "entropy rank", "rank"),
    "dormant": _final("features", "dormant", "share of dormant units", "rank"),
    "dr3_cosine": _final("features", "dr3_cosine", "DR3 cosine", "rank"),
    "interference": Measure("late interference", m.late_interference, "interference"),
    "interference_cosine": Measure(
        "late interference, as a cosine",
        partial(m.late_interference, column="cosine"),
        "interference",
    ),
    "churn": Measure("policy churn", m.churn, "churn"),
    "capacity_error": _final("capacity", "error", "error on new targets", "capacity"),
    "foresight": _final("held_out", "foresight", "foresight", "learning"),
    "gap": _final("held_out", "gap", "generalisation gap", "learning"),
    "loss": Measure("late training loss", m.late_loss),
    "score": _final("evaluations", "score", "score", "scores"),
}
USUAL = (
    *("gain", "near_gain", "near_gain_single", "near_gain_excess", "reach", "centred_reach"),
    *("delta", "srank", "centred_srank", "dormant", "interference_cosine", "churn"),
    *("capacity_error", "score"),
)
"""Those that are shown when none is asked for."""


def named(name: str) -> Measure:
    """One of `MEASURES`, or the last value of any trace's column, as `trace.column`."""
    if parts := re.fullmatch(r"(\w+)\.(\w+)", name):
        return _final(parts[1], parts[2], f"`{name}`", "")
    if name not in MEASURES:
        raise UserError(f"There is no measure `{name}`. {suggest(name, MEASURES)}")
    return MEASURES[name]
