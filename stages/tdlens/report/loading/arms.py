"""An arm is the runs of one choice of settings. What tells arms apart."""

import contextlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from typing_extensions import Self

from tdlens.params.studies import Condition
from tdlens.probes.settings import Probing
from tdlens.report.loading.stored import Stored, Untestable
from tdlens.runs.kinds import SOURCES
from tdlens.settings import suggest

PROBE_KEYS = frozenset(Probing.names())
"""Settings that change what is measured, never what is learnt."""
_GROUPS = {group for kind in SOURCES.values() for group in kind.groups().values()}
_SETTINGS = sorted({"label", *(name for group in _GROUPS for name in group.names())})
"""Those of every kind of run, and `label`."""


@dataclass(frozen=True, eq=False)
class Arm:
    """The runs of one choice of settings, over games and seeds."""

    condition: Condition
    """On its first game."""
    runs: tuple[Stored, ...]
    """Those that did not diverge; only they enter figures and claims."""
    diverged: tuple[Stored, ...] = ()
    left_out: bool = False
    """In `Results.twinned`, for want of a twin."""
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    """On each game. They differ where the size has settings `per_game`."""

    def __getitem__(self, key: str) -> Any:
        """A setting's value; None if it cannot affect these runs."""
        if key not in self.condition.values and key not in _SETTINGS:
            known = [*_SETTINGS, *self.condition.values]
            raise KeyError(f"There is no setting `{key}`. {suggest(key, known)}")
        return self.condition.values.get(key, self.condition.label if key == "label" else None)

    @property
    def title(self) -> str:
        return self.condition.label or self["label"] or self.condition.name

    @property
    def trains(self) -> bool:
        return self.condition.source != "theory"

    @property
    def is_twin(self) -> bool:
        return bool(self["shuffle_states"])

    @property
    def can_be_shuffled(self) -> bool:
        return "shuffle_states" in self.condition.values

    def learning(self) -> dict[str, Any]:
        """All that decides what it learns from its states."""
        values = self.condition.values
        keys = values.keys() - PROBE_KEYS - {"shuffle_states"}
        return {"source": self.condition.source} | {key: values[key] for key in keys}

    @property
    def games(self) -> set[str]:
        return {run.game for run in self.runs + self.diverged}

    def on(self, games: Collection[str]) -> Self:
        conditions = {game: one for game, one in self.conditions.items() if game in games}
        return replace(
            self,
            condition=next(iter(conditions.values()), self.condition),
            conditions=conditions,
            runs=tuple(run for run in self.runs if run.game in games),
            diverged=tuple(run for run in self.diverged if run.game in games),
        )

    def table(self, measure: Callable[[Stored], pl.DataFrame]) -> pl.DataFrame:
        """A measure of each run that has it, with `game` and `seed`; no columns if none has."""
        tables = {}
        for run in self.runs:
            with contextlib.suppress(Untestable):
                tables[run] = measure(run)
        if not tables:
            return pl.DataFrame()
        owner = np.repeat(np.arange(len(tables)), [len(table) for table in tables.values()])
        games = pl.Series("game", [run.game for run in tables]).gather(owner)
        seeds = pl.Series("seed", np.array([run.seed for run in tables], np.int64)[owner])
        whole = pl.concat(tables.values(), how="vertical_relaxed", rechunk=True)
        return whole.with_columns(games, seeds)


def arm_of(condition: Condition, runs: list[Stored]) -> Arm:
    return Arm(
        condition,
        tuple(run for run in runs if run.diverged_at is None),
        tuple(run for run in runs if run.diverged_at is not None),
    )


def varying_keys(arms: Sequence[Arm], rates: bool = True) -> list[str]:
    """The settings, other than objective and optimiser, that tell these arms apart.

    Without `rates`, `lr` is left out if it only follows the optimiser.
    """
    changed = dict.fromkeys(key for arm in arms for key in arm.condition.changed)
    keys = [key for key in changed if len({arm[key] for arm in arms}) > 1]
    if len({(arm["optimizer"], arm["lr"]) for arm in arms}) == len({a["optimizer"] for a in arms}):
        keys = [key for key in keys if key != "lr" or rates]
    learnt = [key for key in keys if key not in PROBE_KEYS]
    marks = {
        (arm.condition.source, *(arm[key] for key in ("objective", "optimizer", *learnt)))
        for arm in arms
    }
    return learnt if len(marks) == len(arms) else keys
