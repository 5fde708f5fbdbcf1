"""How far a size's settings are from the gain paper's."""

import statistics
from collections.abc import Mapping
from typing import Any, NamedTuple

from tdlens.envs.settings import Emulator
from tdlens.learning.settings import Learning
from tdlens.params.games import defaults, rainbow_of, recording_of
from tdlens.params.schema import Params
from tdlens.report.loading.results import Results
from tdlens.rollouts.settings import Recording
from tdlens.runs.settings import Offline, Online

_CHOSEN_BY_STUDIES = {"objective", "optimizer", "lambda", "classes", "withhold", "withhold_by"}
_NOT_IN_THE_PAPER = {"evaluations", "evaluation_episodes", "divergence_loss", "mc_tail", "held_out"}
_NOT_IN_THE_PAPER |= {"evaluate_untrained"}
_PAPER_EXPERT = {"network": "nature", "steps": 50_000_000, "n_step": 3, "lr": 6.25e-5}
_PAPER_EXPERT |= {"update_period": 4, "target_period": 8000, "warmup": 20_000, "replay": 1_000_000}
_PAPER_GAMES, _PAPER_SEEDS, _PAPER_GAIN_PERIOD = 24, 10, 500
_PAPER_REWARDS = {"clip_rewards": True}


class Length(NamedTuple):
    games: list[str]
    updates: int

    @property
    def share(self) -> float:
        """Of the paper's updates."""
        return self.updates / Offline().updates


def lengths(results: Results) -> list[Length]:
    """The updates that most runs on D* make, in each part that has such runs."""
    found = []
    for part in results.parts:
        arms = [arm for study in part.studies for arm in part.arms(study, "offline")]
        if arms:
            games = [game for game in part.games if any(game in arm.games for arm in arms)]
            found.append(Length(games, statistics.mode(arm["updates"] for arm in arms)))
    return found


class Departures(NamedTuple):
    games: list[list[str]]
    """Each column's. Games with the same settings share one."""
    rows: list[tuple[str, list[Any], Any]]
    """A setting, its value in each column, and the paper's. None is for one that does not apply."""


def against_paper(params: Params, results: Results) -> Departures:
    """The settings that differ from the paper's on any game."""
    sized = params.sizes[results.size]
    columns: list[tuple[dict[str, tuple[Any, Any]], list[str]]] = []
    for game in sized.games:
        values = _beside_the_paper(params, results, game)
        if all(values != other for other, _ in columns):
            columns.append((values, []))
        next(games for other, games in columns if other == values).append(game)
    rows = []
    for name in dict.fromkeys(name for values, _ in columns for name in values):
        pairs = [values.get(name) for values, _ in columns]
        if differing := [pair for pair in pairs if pair and pair[0] not in (pair[1], "auto")]:
            rows.append((name, [pair[0] if pair else None for pair in pairs], differing[0][1]))
    if len(sized.games) != _PAPER_GAMES:
        rows.insert(0, ("games", [len(games) for _, games in columns], _PAPER_GAMES))
    return Departures([games for _, games in columns], rows)


def _beside_the_paper(params: Params, results: Results, game: str) -> dict[str, tuple[Any, Any]]:
    """Each of a game's settings, with the paper's. The settings classes' defaults are those."""
    size, base = results.size, defaults(params, results.size, game)
    experts = [expert for expert in results.experts.values() if expert.game == game]
    pairs = {"seeds": (len(params.sizes[size].seeds), _PAPER_SEEDS)}

    def add(section: str, here: Mapping[str, Any], paper: Mapping[str, Any]) -> None:
        for key, value in paper.items():
            if key not in _CHOSEN_BY_STUDIES | _NOT_IN_THE_PAPER:
                pairs[f"{section}: {key}"] = here[key], value

    if any("expert" not in expert.record.settings for expert in experts):
        add("expert", rainbow_of(params, size, game).plain(), _PAPER_EXPERT)
    if experts:
        add("rollouts", recording_of(params, size, game).plain(), Recording().plain())
    add("atari", base, Emulator.pick({}).plain())
    add("runs", base, Learning.pick(_PAPER_REWARDS).plain() | Offline.pick({}).plain())
    add("runs", base, {"gain_period": _PAPER_GAIN_PERIOD})
    if any(game in arm.games for s in results.studies for arm in results.arms(s, "online")):
        add("online", base, Online.pick({}).plain())
    return pairs
