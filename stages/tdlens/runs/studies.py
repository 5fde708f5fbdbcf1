"""From the blocks of a study in `params.yaml` to its runs."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from tdlens.envs.settings import MAZE, Emulator, Maze, environment_settings
from tdlens.keys.version1 import keyed
from tdlens.learning.settings import Learning
from tdlens.probes.settings import Probing
from tdlens.runs.kinds import SOURCES, AnyRun, OnlineRun
from tdlens.runs.settings import Offline, Online, Unseen
from tdlens.settings import Count, Settings
from tdlens.store.records import fingerprint
from tdlens.theory.settings import Theory

SECTIONS: dict[str, type[Settings]] = {
    "learning": Learning,
    "probes": Probing,
    "online": Online,
    "gridworld": Maze,
    "theory": Theory,
}
"""The top-level sections whose keys a size's `runs`, and then a block, may override."""
GROUPS: tuple[type[Settings], ...] = (*SECTIONS.values(), Offline)


class Scope(Settings):
    """The keys of a block that are not settings of its runs."""

    source: Literal["offline", "online", "gridworld", "theory"] = "offline"
    games: list[str] | None = None
    max_seeds: Count | None = None
    label: str | list[str] | None = None
    """What figures and hypotheses call its arm; or each of its arms, in order."""

    def among(self, games: list[str]) -> list[str]:
        """The games that the block runs on, given its size's."""
        if not SOURCES[self.source].plays_games:
            return [MAZE]
        return [game for game in games if self.games is None or game in self.games]


@dataclass(frozen=True, eq=False)
class Condition:
    """One combination of settings; a study runs it on several games and seeds."""

    source: str
    values: dict[str, Any]
    """Every setting that can affect such a run, and no other."""
    changed: dict[str, Any]
    """Those that differ from the size's defaults, objective and optimiser aside."""
    label: str | None = None

    @cached_property
    def typed(self) -> AnyRun:
        return SOURCES[self.source].parse(self.values)

    @cached_property
    def name(self) -> str:
        words = [*SOURCES[self.source].prefix]
        words += [self.values[key] for key in ("objective", "optimizer") if self.values.get(key)]
        words += [f"{key}={value}" for key, value in self.changed.items()]
        name = "_".join(words)
        plain = re.sub(r"[^A-Za-z0-9_.=+]+", "-", name)[:160]
        return name if plain == name else f"{plain}_{fingerprint(name)[:8]}"


@dataclass(frozen=True, eq=False)
class Run:
    condition: Condition
    game: str
    seed: int
    environment: dict[str, Any] = field(default_factory=dict)
    """How an online run opens its game, or how many steps another one holds out."""

    @property
    def name(self) -> str:
        return f"{self.game}_{self.condition.name}_seed{self.seed}"

    @property
    def settings(self) -> dict[str, Any]:
        """As its key and its record hold them."""
        values = keyed(self.condition.values | self.environment, *GROUPS, Emulator, Unseen)
        return values | {"game": self.game, "seed": self.seed}


def defaults(params: Mapping[str, Any], size: str) -> dict[str, Any]:
    """The settings of a run whose block changes nothing."""
    values = {key: value for section in SECTIONS for key, value in params[section].items()}
    return _resolved(values | params["atari"] | params["sizes"][size]["runs"])


def _resolved(values: Mapping[str, Any]) -> dict[str, Any]:
    groups: tuple[type[Settings], ...] = (*GROUPS, Emulator)
    return {k: v for group in groups for k, v in group.pick(values).plain().items()}


def axes(block: Mapping[str, Any]) -> dict[str, list[Any]]:
    """A block's settings, each as a list of the values to try."""
    return {
        key: value if isinstance(value, list) else [value]
        for key, value in block.items()
        if key not in Scope.names()
    }


def conditions(block: Mapping[str, Any], base: Mapping[str, Any]) -> Iterator[Condition]:
    """Every combination of a block's lists."""
    scope, lists = Scope.pick(block), axes(block)
    combinations = list(itertools.product(*lists.values()))
    labels = scope.label if isinstance(scope.label, list) else [scope.label] * len(combinations)
    if len(labels) != len(combinations):
        raise ValueError(f"`label` lists {len(labels)} names for {len(combinations)} arms.")
    for combination, label in zip(combinations, labels, strict=True):
        own = dict(zip(lists, combination, strict=True))
        resolved = _resolved({**base, **own})
        values = {key: resolved[key] for key in SOURCES[scope.source].reads(resolved)}
        named = ("objective", "optimizer")
        changed = {k: v for k, v in values.items() if v != base[k] and k not in named}
        if isinstance(scope.label, str):
            varied = [f"{k} {v}" for k, v in own.items() if len(lists[k]) > 1 and k in values]
            label = ", ".join([scope.label, *varied])
        yield Condition(scope.source, values, changed, label)


def expand(params: Mapping[str, Any], size: str, study: str) -> list[Run]:
    """A study's runs, each once."""
    sized, base = params["sizes"][size], defaults(params, size)
    known: dict[tuple[str, str], Condition] = {}
    runs: dict[str, Run] = {}
    unseen = Unseen.pick(params["rollouts"] | sized["rollouts"]).plain()
    for block in sized["studies"][study]:
        scope = Scope.pick(block)
        games = scope.among(sized["games"])
        for asked in conditions(block, base):
            condition = known.setdefault((asked.source, asked.name), asked)
            for game, seed in itertools.product(games, sized["seeds"][: scope.max_seeds]):
                online = isinstance(condition.typed, OnlineRun)
                opened = environment_settings(params, game) if online else {}
                run = Run(
                    condition, game, int(seed), unseen if condition.typed.holds_out else opened
                )
                if runs.setdefault(run.name, run).settings != run.settings:
                    raise ValueError(
                        f"two different runs would both be called `{run.name}`. Rename a game."
                    )
    return list(runs.values())
