"""The runs that the parameters name, grouped into arms."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from tdlens.envs.settings import own_game
from tdlens.errors import UserError
from tdlens.probes.settings import Probing
from tdlens.runs.kinds import SOURCES
from tdlens.runs.studies import Condition, defaults, expand
from tdlens.settings import suggest
from tdlens.store import layout
from tdlens.store.layout import RECORD, JobStore
from tdlens.store.records import Record
from tdlens.store.traces import read_trace

PROBE_KEYS = frozenset(Probing.names())
"""Settings that change what is measured, never what is learnt."""
REMEDIES = ("penalty", "layer_norm", "reset_period")
_GROUPS = {group for kind in SOURCES.values() for group in kind.groups().values()}
_SETTINGS = sorted({"label", *(name for group in _GROUPS for name in group.names())})
"""Those of every kind of run, and the Lens's `label`."""


class Untestable(Exception):
    """These runs cannot answer the question. The message says why."""


@dataclass(frozen=True, eq=False)
class Stored:
    """One job's record and traces."""

    store: JobStore
    name: str
    record: Record

    @classmethod
    def open(cls, store: JobStore, name: str) -> Self:
        return cls(store, name, Record.read(store.path(name, RECORD)))

    @property
    def game(self) -> str:
        return self.record.settings["game"]

    @property
    def seed(self) -> int:
        return self.record.settings["seed"]

    @property
    def diverged_at(self) -> int | None:
        return self.record.results.get("diverged_at")

    def has(self, trace: str) -> bool:
        return f"{trace}.parquet" in self.record.files

    def trace(self, trace: str) -> pl.DataFrame:
        if not self.has(trace):
            raise Untestable(f"its runs did not record `{trace}`")
        file = f"{trace}.parquet"
        return read_trace(self.record.verified(file, self.store.path(self.name, file)))


Scalar = Callable[[Stored], float]
"""One number for each run."""


@dataclass(frozen=True, eq=False)
class Arm:
    """One condition's runs, over games and seeds."""

    condition: Condition
    runs: tuple[Stored, ...]
    """Those that did not diverge; only they enter figures and claims."""
    diverged: tuple[Stored, ...] = ()

    def __getitem__(self, key: str) -> Any:
        """A setting's value; None if it cannot affect these runs."""
        if key not in self.condition.values and key not in _SETTINGS:
            known = [*_SETTINGS, *self.condition.values]
            raise KeyError(f"There is no setting `{key}`. {suggest(key, known)}")
        return self.condition.values.get(key)

    @property
    def games(self) -> set[str]:
        return {run.game for run in self.runs + self.diverged}

    def on(self, games: Collection[str]) -> Self:
        return replace(
            self,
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
        return pl.concat(tables.values(), how="vertical_relaxed", rechunk=True).with_columns(
            game=pl.Series([run.game for run in tables]).gather(owner),
            seed=pl.Series([run.seed for run in tables], dtype=pl.Int64).gather(owner),
        )


class Results:
    """Everything that one size's report is made from."""

    def __init__(
        self,
        size: str,
        base: Mapping[str, Any],
        studies: dict[str, list[Arm]],
        experts: dict[str, Stored],
    ) -> None:
        self.size, self.base, self.studies, self.experts = size, base, studies, experts

    @classmethod
    def load(cls, params: Mapping[str, Any], size: str) -> Self:
        studies = {study: study_arms(params, size, study) for study in params["studies"]}
        games = [g for g in params["sizes"][size]["games"] if not own_game(params, g).imported]
        experts = {game: Stored.open(layout.experts(size), game) for game in games}
        return cls(size, defaults(params, size), studies, experts)

    def arms(self, study: str, source: str | None = None, **wanted: Any) -> list[Arm]:
        """A study's arms with these settings; none if the study is switched off."""
        return [
            arm
            for arm in self.studies.get(study, [])
            if source in (None, arm.condition.source)
            and all(arm[key] == value for key, value in wanted.items())
        ]

    def one(self, study: str, source: str | None = None, **wanted: Any) -> Arm:
        """Of the arms with these settings, the one that changes the fewest other defaults."""
        if study not in self.studies:
            raise Untestable(f"the study `{study}` is switched off")
        words = ", ".join(f"{k} {v}" for k, v in ({"source": source} | wanted).items() if v)
        ranked = sorted(
            (len(arm.condition.changed.keys() - PROBE_KEYS - wanted.keys()), place, arm)
            for place, arm in enumerate(self.arms(study, source, **wanted))
            if arm.condition.changed.keys().isdisjoint(REMEDIES)
        )
        if not ranked:
            raise Untestable(f"`{study}` has no runs with {words}")
        if len(ranked) > 1 and ranked[0][0] == ranked[1][0]:
            raise Untestable(
                f"`{study}` has several settings with {words}, none of them the default"
            )
        return ranked[0][2]

    def grid(self, study: str, objectives: Sequence[str], optimizers: Sequence[str]) -> list[Arm]:
        """`one` arm for each objective with each optimiser."""
        pairs = itertools.product(objectives, optimizers)
        return [self.one(study, objective=objective, optimizer=way) for objective, way in pairs]

    def variants(self, study: str, base: Arm, *keys: str) -> list[Arm]:
        """The arms that differ from `base` in at most these keys, in order of the first."""
        fixed = base.condition.values.keys() - PROBE_KEYS - set(keys)
        alike = [
            arm
            for arm in self.arms(study, base.condition.source)
            if all(arm[key] == base[key] for key in fixed & arm.condition.values.keys())
            and ("objective" in keys or arm["objective"] == base["objective"])
        ]
        return sorted(alike, key=lambda arm: arm[keys[0]])

    def sweep(self, study: str, key: str, *along: str, **wanted: Any) -> list[Arm]:
        """The arms that run through values of `key`, with everything else but `along` equal."""
        values = {arm[key] for arm in self.arms(study, **wanted)}
        default = self.base[key] if self.base[key] in values else max(values, default=None)
        arms = self.variants(study, self.one(study, **wanted, **{key: default}), key, *along)
        if len({arm[key] for arm in arms}) < 2:
            raise Untestable(f"`{study}` tries only one value of `{key}`")
        return arms

    def every_run(self) -> list[tuple[str, Stored]]:
        return [
            (study, run)
            for study, arms in self.studies.items()
            for arm in arms
            for run in arm.runs + arm.diverged
        ]


def study_arms(params: Mapping[str, Any], size: str, study: str) -> list[Arm]:
    store = layout.runs(size, study)
    grouped: dict[Condition, list[Stored]] = {}
    for run in expand(params, size, study):
        stored = Stored.open(store, run.name)
        if stored.record.settings != run.settings:
            raise UserError(
                f"{store.path(run.name, RECORD)} was made with other settings than params.yaml "
                "has now. Run `dvc repro`."
            )
        grouped.setdefault(run.condition, []).append(stored)
    return [arm_of(condition, runs) for condition, runs in grouped.items()]


def arm_of(condition: Condition, runs: list[Stored]) -> Arm:
    return Arm(
        condition,
        tuple(run for run in runs if run.diverged_at is None),
        tuple(run for run in runs if run.diverged_at is not None),
    )
