"""From the blocks of a study in `params.yaml` to its runs."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from tdlens.envs.per_game import covers, on_game
from tdlens.envs.rewards import clips
from tdlens.envs.settings import MAZE, Emulator, Maze, environment_settings
from tdlens.envs.unseen import unseen_of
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
        return [game for game in games if self.takes(game)]

    def takes(self, game: str) -> bool:
        return self.games is None or any(covers(name, game) for name in self.games)


@dataclass(frozen=True, eq=False)
class Condition:
    """One combination of a block's settings, on those of its games that have the same defaults.

    A study's conditions with the same `arm` differ only by their games' defaults.
    """

    source: str
    values: dict[str, Any]
    """Every setting that can affect such a run, and no other."""
    changed: dict[str, Any]
    """Those that differ from its games' defaults, objective and optimiser aside."""
    label: str | None = None
    games: tuple[str, ...] = ()
    aliases: tuple[str, ...] = ()
    """Further labels, which later blocks of its study give to the same arm."""

    @property
    def arm(self) -> tuple[str, str]:
        return self.source, self.name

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
    """How an online run opens its game, or how many steps another one holds out; and whether
    this game's rewards are clipped."""

    @property
    def name(self) -> str:
        return f"{self.game}_{self.condition.name}_seed{self.seed}"

    @property
    def settings(self) -> dict[str, Any]:
        """As its key and its record hold them."""
        values = keyed(self.condition.values | self.environment, *GROUPS, Emulator, Unseen)
        return values | {"game": self.game, "seed": self.seed}


def defaults(params: Mapping[str, Any], size: str, game: str = "") -> dict[str, Any]:
    """The settings of a run whose block changes nothing; without a game, the size's own."""
    values = {key: value for section in SECTIONS for key, value in params[section].items()}
    return _resolved(values | params["atari"] | on_game(params["sizes"][size], game)["runs"])


Alike = list[tuple[dict[str, Any], tuple[str, ...]]]


def alike(params: Mapping[str, Any], size: str, games: Iterable[str]) -> Alike:
    """Each set of defaults that these games have, with the games that have it."""
    grouped: dict[frozenset[tuple[str, Any]], list[str]] = {}
    for game in games:
        runs = on_game(params["sizes"][size], game)["runs"]
        grouped.setdefault(frozenset(runs.items()), []).append(game)
    return [(defaults(params, size, some[0]), tuple(some)) for some in grouped.values()]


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


def _possible_games(scope: Scope, sized: Mapping[str, Any]) -> list[str]:
    """Names that stand for any game that a block could run on, whichever its size lists."""
    if not SOURCES[scope.source].plays_games:
        return [MAZE]
    special = [name for name in sized.get("per_game", ()) if name != MAZE and scope.takes(name)]
    return [*(scope.games or [""]), *special]


def conditions(
    params: Mapping[str, Any], size: str, block: Mapping[str, Any]
) -> Iterator[Condition]:
    """Every combination of a block's lists. If the block has none of the games, neither do they."""
    scope, lists, sized = Scope.pick(block), axes(block), params["sizes"][size]
    combinations = list(itertools.product(*lists.values()))
    labels = scope.label if isinstance(scope.label, list) else [scope.label] * len(combinations)
    # An arm keeps its name when games are added or taken away.
    played = scope.among(sized["games"])
    every = alike(params, size, dict.fromkeys([*played, *_possible_games(scope, sized)]))
    bases = [base for base, _ in every]
    groups = [(base, tuple(game for game in games if game in played)) for base, games in every]
    groups = [group for group in groups if group[1]] or groups[:1]
    for combination, label in zip(combinations, labels, strict=True):
        own = dict(zip(lists, combination, strict=True))
        named = own.keys() - {"objective", "optimizer"}
        for base, games in groups:
            resolved = _resolved(base | own)
            values = {key: resolved[key] for key in SOURCES[scope.source].reads(resolved)}
            changed = {
                key: value
                for key, value in values.items()
                if key in named and any(value != other[key] for other in bases)
            }
            if isinstance(scope.label, str):
                varied = [f"{k} {v}" for k, v in own.items() if len(lists[k]) > 1 and k in values]
                label = ", ".join([scope.label, *varied])
            yield Condition(scope.source, values, changed, label, games)


def expand(params: Mapping[str, Any], size: str, study: str) -> list[Run]:
    """A study's runs, each once. Each bears all the labels that the study gives to its arm."""
    sized = params["sizes"][size]
    asked = [
        (condition, sized["seeds"][: Scope.pick(block).max_seeds])
        for block in sized["studies"][study]
        for condition in conditions(params, size, block)
        if condition.games
    ]
    labels = _labels(condition for condition, _ in asked)
    runs: dict[str, Run] = {}
    for own, seeds in asked:
        names = labels.get(own.arm)
        condition = replace(own, label=names[0], aliases=tuple(names[1:])) if names else own
        for game, seed in itertools.product(condition.games, seeds):
            run = Run(condition, game, int(seed), _environment(params, sized, condition, game))
            if runs.setdefault(run.name, run).settings != run.settings:
                raise ValueError(
                    f"two different runs would both be called `{run.name}`. Rename a game."
                )
    return list(runs.values())


def _labels(listed: Iterable[Condition]) -> dict[tuple[str, str], list[str]]:
    """Those of each arm that has any, in order."""
    labels: dict[tuple[str, str], list[str]] = {}
    for one in listed:
        if one.label and one.label not in labels.setdefault(one.arm, []):
            labels[one.arm].append(one.label)
    return labels


def _environment(
    params: Mapping[str, Any], sized: Mapping[str, Any], condition: Condition, game: str
) -> dict[str, Any]:
    values: dict[str, Any] = {}
    if "clip_rewards" in condition.values:
        values["clip_rewards"] = clips(params, game, condition.values["clip_rewards"])
    if condition.typed.holds_out:
        values |= Unseen.pick(unseen_of(params, sized, game)).plain()
    elif isinstance(condition.typed, OnlineRun):
        values |= environment_settings(params, game)
    return values
