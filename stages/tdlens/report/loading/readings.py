"""A run's number, with what decides whether another run's can be set beside it."""

from collections.abc import Mapping, Set
from typing import Any, NamedTuple

from typing_extensions import Self

from tdlens.learning.settings import OBJECTIVES
from tdlens.report.loading.stored import Stored


class Term(NamedTuple):
    """Something on which two runs must agree, for a measure to mean the same in both."""

    difference: str
    """Completes "its runs …"."""
    remedy: str
    slack: float = 0
    """The share by which two numbers may differ."""

    def agrees(self, values: Set[Any]) -> bool:
        return max(values) <= (1 + self.slack) * min(values) if self.slack else len(values) == 1


Terms = Mapping[Term, Any]


class Reading(float):
    """Arithmetic gives a plain number, as it should: a ratio of two gains has no unit."""

    terms: Terms
    earlier: float | None
    """For a value read at the end, that of the other late probes, if there are any."""

    def __new__(cls, value: float, terms: Terms, earlier: float | None = None) -> Self:
        reading = super().__new__(cls, value)
        reading.terms, reading.earlier = terms, earlier
        return reading


STATES = Term(
    "were measured on different numbers of states",
    "Give them as much data, or set `feature_states` or `fixed_states` to the smaller number",
    slack=0.02,  # Online runs draw them at their first update, which may come a few steps apart.
)
PROBES = Term(
    "were probed a different number of times",
    "Give them the same number of probes, and the same `snapshot_update`",
)
LAST_PROBE = Term(
    "were last probed at different updates", "Let them finish, or give them the same probes"
)
_SHARE = "Compare a measure that has no unit, such as `near_gain` or `interference_cosine`"
_LOSS = Term("measure this in different losses", _SHARE)
_REWARDS = Term("measure this in different units, since they differ in `clip_rewards`", _SHARE)

_IN_THE_LOSS = {
    "gain": {"gain"},
    "lasting": {"gain"},
    "distance": {"gain", "settled_gain"},
    "loss": {"loss"},
    "withheld": {"loss"},
    "held_out": {"loss", "training_loss", "gap"},
    "interference": {"product"},
}
_DEFINED_BY = {
    ("features", "srank"): "srank_delta",
    ("features", "centred_srank"): "srank_delta",
    ("features", "lyle_rank"): "lyle_threshold",
    ("features", "dormant"): "dormant_threshold",
    ("features", "dormant_last"): "dormant_threshold",
    ("capacity", "error"): "capacity_steps",
    ("lasting", "gain"): "lasting_lag",
}


def same(key: str, what: str = "this measure") -> Term:
    return Term(f"define {what} by different values of `{key}`", "Give them the same")


def terms_of(run: Stored, trace: str, column: str) -> dict[Term, Any]:
    """The unit of a trace's column in this run, and the setting that defines it."""
    terms: dict[Term, Any] = {}
    if key := _DEFINED_BY.get((trace, column)):
        terms[same(key)] = run.setting(key)
    if column in _IN_THE_LOSS.get(trace, ()):
        terms |= {_LOSS: _loss(run), _REWARDS: run.record.settings.get("clip_rewards")}
    return {term: value for term, value in terms.items() if value is not None}


def in_pipeline(run: Stored) -> bool:
    """Whether the pipeline trained its network. A Lens does not know the objective."""
    return "objective" in run.record.settings


def finished(run: Stored) -> bool:
    """Whether it is as long as it was meant to be. A Lens knows only if it is given `updates`."""
    reached = run.record.results.get("updates")
    return run.record.settings.get("updates", reached) == reached


def _loss(run: Stored) -> str | None:
    """Its name, if that is known. A plug-in objective may bring its own."""
    if not in_pipeline(run):
        return run.record.results.get("loss")
    objective = run.setting("objective")
    if objective == "random_labels":
        return "cross-entropy"
    return run.setting("loss") if objective in OBJECTIVES else objective
