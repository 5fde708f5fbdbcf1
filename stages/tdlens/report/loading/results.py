"""The runs that the parameters name, grouped into arms."""

import contextlib
import itertools
from collections import ChainMap
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import polars as pl
from typing_extensions import Self

from tdlens.envs.settings import MAZE
from tdlens.migrations.settings import filled
from tdlens.params.games import baselines_of, defaults, experts_of
from tdlens.params.schema import GROUPS, Params
from tdlens.params.studies import Condition, Run, alike, expand
from tdlens.probes.settings import Probing
from tdlens.report.loading.staleness import Expected, Place
from tdlens.runs.kinds import SOURCES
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
"""Those of every kind of run, and `label`."""
DEFAULTS = {key: value for group in GROUPS for key, value in group.pick({}).plain().items()}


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

    def setting(self, key: str) -> Any:
        """As it ran. One that could not affect it has today's default."""
        return ChainMap(filled(self.record.settings, [key]), DEFAULTS)[key]

    def has(self, trace: str) -> bool:
        return f"{trace}.parquet" in self.record.files

    def trace(self, trace: str, *needed: str) -> pl.DataFrame:
        """`needed` are columns that an older release may not have written."""
        if not self.has(trace):
            raise Untestable(f"its runs did not record `{trace}`")
        table = self._read(f"{trace}.parquet")
        for column in set(needed) - set(table.columns):
            raise Untestable(f"its runs did not record `{column}`")
        return table

    def _read(self, file: str) -> pl.DataFrame:
        return read_trace(self.record.verified(file, self.store.path(self.name, file)))


def updates_of(run: Stored) -> int:
    if "updates" not in run.record.results:
        raise Untestable("its runs train no network")
    return run.record.results["updates"]


Scalar = Callable[[Stored], float]
"""One number for each run."""
Answer = TypeVar("Answer")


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
        baselines: Sequence[Stored] = (),
    ) -> None:
        """`baselines` score random play, in a size with no expert."""
        self.baselines = baselines
        self.size, self.base, self.studies, self.experts = size, base, studies, experts
        self.parts = [self]
        """These results for each group of games whose runs have the same default settings.

        Only within a part does an arm have one value of each setting, and `base` hold for all runs.
        """

    @classmethod
    def load(cls, params: Params, size: str) -> Self:
        studies = {study: _stored_arms(params, size, study) for study in params.studies}
        experts = {
            name: Stored.open(layout.experts(size), name) for name in experts_of(params, size)
        }
        baselines = [Stored.open(layout.experts(size), name) for name in baselines_of(params, size)]
        runs = (run for arms in studies.values() for run in _runs(arms))
        Expected(params, size, studies).require(_records([*runs, *experts.values(), *baselines]))
        whole = cls(size, defaults(params, size), studies, experts, baselines)
        groups = alike(params, size, [*params.sizes[size].games, MAZE])
        whole.parts = [whole._on(games, base) for base, games in groups]
        return whole

    def _on(self, games: Collection[str], base: Mapping[str, Any]) -> Self:
        studies = {
            study: [arm.on(games) for arm in arms if not arm.games.isdisjoint(games)]
            for study, arms in self.studies.items()
        }
        experts = {name: expert for name, expert in self.experts.items() if expert.game in games}
        baselines = [baseline for baseline in self.baselines if baseline.game in games]
        return type(self)(self.size, base, studies, experts, baselines)

    @property
    def games(self) -> list[str]:
        """Those that have an expert or a run, in order."""
        jobs = [*self.experts.values(), *(run for _, run in self.every_run())]
        return list(dict.fromkeys(job.game for job in jobs))

    def in_each_part(
        self, ask: Callable[["Results"], Answer], studies: Collection[str] = ()
    ) -> list[tuple["Results", Answer]]:
        """The parts that have an answer, of those with runs in any of these studies.

        If none has, it raises `Untestable` with their reasons.
        """
        asked = [part for part in self.parts if any(part.studies.get(name) for name in studies)]
        answers, reasons = [], dict[str, list[str]]()
        for part in asked or self.parts:
            try:
                answers.append((part, ask(part)))
            except Untestable as reason:
                reasons.setdefault(str(reason), []).extend(part.games)
        if answers:
            return answers
        if len(reasons) == 1:
            raise Untestable(*reasons)
        raise Untestable("; ".join(f"on {', '.join(on)}, {why}" for why, on in reasons.items()))

    @cached_property
    def shared_experts(self) -> set[str]:
        """The games on which one Rainbow plays for every seed."""
        rainbows = {
            name: e for name, e in self.experts.items() if "expert" not in e.record.settings
        }
        return {name for name, expert in rainbows.items() if name == expert.game}

    @cached_property
    def _random_scores(self) -> dict[str, np.ndarray]:
        scores: dict[str, list[float]] = {}
        for expert in (*self.experts.values(), *self.baselines):
            played = expert.trace("scores").filter(player="random")["score"]
            scores.setdefault(expert.game, []).extend(played)
        return {game: np.array(played) for game, played in scores.items()}

    def random_scores(self, run: Stored) -> np.ndarray:
        """Of random play on a run's game; none, if that is not known."""
        return self._random_scores.get(run.game, np.zeros(0))

    def twin(self, arm: Arm) -> Arm | None:
        """The same runs on shuffled states, from any study."""
        twins = (a for arms in self.studies.values() for a in arms if a.is_twin and not arm.is_twin)
        same = (t for t in twins if t.on(arm.games).learning() == arm.on(t.games).learning())
        return next(same, None)

    def twinned(self, shuffled: bool) -> "Results":
        """Only the arms that have a twin, on its games; with `shuffled`, with its runs."""
        return self._twinned[shuffled]

    @cached_property
    def _twinned(self) -> list["Results"]:
        def stand_in(arm: Arm, shuffled: bool) -> Arm:
            if not (twin := self.twin(arm)):
                return Arm(arm.condition, (), left_out=True)
            real = arm.on(twin.games)
            return replace(real, runs=twin.runs, diverged=twin.diverged) if shuffled else real

        def view(shuffled: bool) -> Results:
            studies = {
                study: [stand_in(arm, shuffled) for arm in arms]
                for study, arms in self.studies.items()
            }
            made = Results(self.size, self.base, studies, self.experts, self.baselines)
            made.parts = [made if part is self else part.twinned(shuffled) for part in self.parts]
            return made

        return [view(False), view(True)]

    def arms(self, study: str, source: str | None = None, **wanted: Any) -> list[Arm]:
        """A study's arms with these settings, twins aside; none if the study is switched off."""
        return [
            arm
            for arm in self.studies.get(study, [])
            if source in (None, arm.condition.source)
            and not arm.is_twin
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

    def pool(self, study: str, objectives: Sequence[str], optimizers: Sequence[str]) -> list[Arm]:
        """Those arms of the `grid` that the study has, if it has any."""
        pairs = itertools.product(objectives, optimizers)
        found = [
            (name, way) for name, way in pairs if self.arms(study, objective=name, optimizer=way)
        ]
        return [
            self.one(study, objective=objective, optimizer=way)
            for objective, way in found or [(objectives[0], optimizers[0])]
        ]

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


def study_arms(params: Params, size: str, study: str) -> list[Arm]:
    """One study alone, for a caller that hands its traces over as they are."""
    arms = _stored_arms(params, size, study)
    Expected(params, size, [study]).require(_records(_runs(arms)), raw=True)
    return arms


def _runs(arms: list[Arm]) -> list[Stored]:
    return [run for arm in arms for run in arm.runs + arm.diverged]


def _records(jobs: list[Stored]) -> dict[Place, Record]:
    return {(job.store, job.name): job.record for job in jobs}


def _stored_arms(params: Params, size: str, study: str) -> list[Arm]:
    store = layout.runs(size, study)
    grouped: dict[tuple[str, str], dict[Run, Stored]] = {}
    for run in expand(params, size, study):
        grouped.setdefault(run.condition.arm, {})[run] = Stored.open(store, run.name)
    return [_arm(runs) for runs in grouped.values()]


def _arm(runs: Mapping[Run, Stored]) -> Arm:
    """It bears the label of the first block that asks for it."""
    first = next(iter(runs)).condition
    conditions = {run.game: replace(run.condition, label=first.label) for run in runs}
    return replace(arm_of(first, list(runs.values())), conditions=conditions)


def arm_of(condition: Condition, runs: list[Stored]) -> Arm:
    return Arm(
        condition,
        tuple(run for run in runs if run.diverged_at is None),
        tuple(run for run in runs if run.diverged_at is not None),
    )
