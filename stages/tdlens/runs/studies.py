"""From the blocks of a study in `params.yaml` to its runs."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from tdlens import plugins
from tdlens.atari.settings import Emulator
from tdlens.games.settings import environment_settings
from tdlens.gridworld.settings import Maze, Theory
from tdlens.keys.version1 import keyed
from tdlens.learning.settings import BOOTSTRAPPED, Learning
from tdlens.probes.settings import Probing
from tdlens.runs.settings import Offline, Online
from tdlens.settings import Count, Settings
from tdlens.store.records import fingerprint

SECTIONS: dict[str, type[Settings]] = {
    "learning": Learning,
    "probes": Probing,
    "online": Online,
    "gridworld": Maze,
    "theory": Theory,
}
"""The top-level sections whose keys a size's `runs`, and then a block, may override."""
GROUPS: tuple[type[Settings], ...] = (*SECTIONS.values(), Offline)
MAZE = "Gridworld"
"""The `game` of gridworld and theory runs."""

_READ_BY: dict[str, list[str]] = {
    "offline": [*Learning.names(), *Probing.names(), *Offline.names()],
    "online": [*Learning.names(), *Probing.names(), *Online.names()],
    "gridworld": [*Learning.names(), *Probing.names(), *Maze.names(), "updates"],
    "theory": [*Theory.names(), "maze_side", "maze_walls", "maze_noise", "srank_delta"],
}


class Scope(Settings):
    """The keys of a block that are not settings of its runs."""

    source: Literal["offline", "online", "gridworld", "theory"] = "offline"
    games: list[str] | None = None
    max_seeds: Count | None = None


@dataclass(frozen=True, eq=False)
class Condition:
    """One combination of settings; a study runs it on several games and seeds."""

    source: str
    values: dict[str, Any]
    """Every setting that can affect such a run, and no other."""
    changed: dict[str, Any]
    """Those that differ from the size's defaults, objective and optimiser aside."""

    @cached_property
    def name(self) -> str:
        words = [self.source] * (self.source in ("online", "theory"))
        words += [self.values[key] for key in ("objective", "optimizer") if key in self.values]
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
    """How an online run opens its game."""

    @property
    def name(self) -> str:
        return f"{self.game}_{self.condition.name}_seed{self.seed}"

    @property
    def settings(self) -> dict[str, Any]:
        """As its key and its record hold them."""
        values = keyed(self.condition.values | self.environment, *GROUPS, Emulator)
        return values | {"game": self.game, "seed": self.seed}


def defaults(params: Mapping[str, Any], size: str) -> dict[str, Any]:
    """The settings of a run whose block changes nothing."""
    values = {key: value for section in SECTIONS for key, value in params[section].items()}
    return _resolved(values | params["atari"] | params["sizes"][size]["runs"])


def _resolved(values: Mapping[str, Any]) -> dict[str, Any]:
    groups: tuple[type[Settings], ...] = (*GROUPS, Emulator)
    return {k: v for group in groups for k, v in group.pick(values).plain().items()}


def read_by(source: str, values: Mapping[str, Any]) -> list[str]:
    """The keys that can affect a run. It is told no others, so equal runs get equal keys."""
    objective, optimizer = values["objective"], values["optimizer"]
    matters = {
        "target_period": objective in BOOTSTRAPPED or plugins.is_plugin(objective),
        "layer_norm": not plugins.is_plugin(values["network"]),
        "lambda": objective == "td_lambda",
        "lambda_form": objective == "td_lambda",
        "classes": objective == "random_labels",
        "adam_beta1": optimizer == "adam",
        "adam_beta2": optimizer == "adam",
        "rmsprop_decay": optimizer == "rmsprop",
        "optimizer_eps": optimizer in ("adam", "rmsprop"),
        "momentum": optimizer == "momentum",
        "withhold_by": values["withhold"] > 0,
        "distance_samples": values["distance_period"] > 0,
        "gradient_centres": values["gradient_pairs"] > 0,
    }
    return [key for key in _READ_BY[source] if matters.get(key, True)]


def axes(block: Mapping[str, Any]) -> dict[str, list[Any]]:
    """A block's settings, each as a list of the values to try."""
    return {
        key: value if isinstance(value, list) else [value]
        for key, value in block.items()
        if key not in Scope.names()
    }


def conditions(block: Mapping[str, Any], base: Mapping[str, Any]) -> Iterator[Condition]:
    """Every combination of a block's lists."""
    source, lists = Scope.pick(block).source, axes(block)
    for combination in itertools.product(*lists.values()):
        resolved = _resolved({**base, **dict(zip(lists, combination, strict=True))})
        values = {key: resolved[key] for key in read_by(source, resolved)}
        named = ("objective", "optimizer")
        changed = {k: v for k, v in values.items() if v != base[k] and k not in named}
        yield Condition(source, values, changed)


def expand(params: Mapping[str, Any], size: str, study: str) -> list[Run]:
    """A study's runs, each once."""
    sized, base = params["sizes"][size], defaults(params, size)
    known: dict[tuple[str, str], Condition] = {}
    runs: dict[str, Run] = {}
    for block in sized["studies"][study]:
        scope = Scope.pick(block)
        games = [game for game in sized["games"] if scope.games is None or game in scope.games]
        if scope.source in ("gridworld", "theory"):
            games = [MAZE]
        for asked in conditions(block, base):
            condition = known.setdefault((asked.source, asked.name), asked)
            for game, seed in itertools.product(games, sized["seeds"][: scope.max_seeds]):
                opened = environment_settings(params, game) if scope.source == "online" else {}
                run = Run(condition, game, int(seed), opened)
                if runs.setdefault(run.name, run).settings != run.settings:
                    raise ValueError(
                        f"two different runs would both be called `{run.name}`. Rename a game."
                    )
    return list(runs.values())
