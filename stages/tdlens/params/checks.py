"""Checking every key of every size, alone and against the others."""

import math
from collections import Counter
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationError

from tdlens.envs.per_game import KINDS, on_game
from tdlens.envs.settings import MAZE, MINATAR_GAMES, Emulator, OwnGame, own_game, rom_ids
from tdlens.expert.settings import Rainbow, resolve_expert
from tdlens.fanout.settings import Execution
from tdlens.params.hypotheses import Hypothesis, check_hypotheses
from tdlens.params.names import Name, spelling
from tdlens.params.reading import at
from tdlens.params.sizes import inherited, settle_expert
from tdlens.rollouts.settings import Recording, recording_of
from tdlens.runs import studies
from tdlens.runs.kinds import OnlineRun
from tdlens.settings import Settings, Whole, suggest
from tdlens.store import layout

MAX_RUNS = 20_000
MAX_STEPS = 10_000_000


def _distinct(items: list[Any]) -> list[Any]:
    for item, times in Counter(items).items():
        if times > 1:
            raise ValueError(f"`{item}` is listed twice. Remove one.")
    return items


Section = dict[str, Any]


class _PerGame(Settings):
    expert: Section = Field(default_factory=dict)
    rollouts: Section = Field(default_factory=dict)
    runs: Section = Field(default_factory=dict)


class _Size(Settings):
    games: Annotated[list[str], Field(min_length=1), AfterValidator(_distinct)]
    seeds: Annotated[list[Whole], Field(min_length=1, max_length=1000), AfterValidator(_distinct)]
    expert: Section | None = None
    rollouts: Section = Field(default_factory=dict)
    runs: Section
    per_game: dict[str, _PerGame] = Field(default_factory=dict)
    studies: dict[Name, Annotated[list[Section], Field(min_length=1)]]


class _File(Settings):
    size: str
    studies: Annotated[list[str], AfterValidator(_distinct)]
    execution: Execution
    atari: Emulator
    expert: Section
    rollouts: Recording
    learning: Section
    probes: Section
    online: Section
    gridworld: Section
    theory: Section
    own_games: dict[Name, OwnGame]
    sizes: dict[Name, _Size]
    hypotheses: dict[Name, Hypothesis] | None = None


def check_params(params: Any) -> None:
    """Also replaces each size with what the stages see of it."""
    written: Any = params.get("sizes") if isinstance(params, dict) else None
    if isinstance(written, dict):
        params["sizes"] = {name: inherited(written, name) for name in written}
    with at(""):
        file = _File.model_validate(params)
    with at("size"):
        if file.size not in file.sizes:
            raise ValueError(f"unknown size `{file.size}`. {suggest(file.size, file.sizes)}")
    for section, group in studies.SECTIONS.items():
        with at(section):
            group.model_validate(params[section])
    _check_recipes(file.expert)
    for name, own in file.own_games.items():
        with at(f"own_games.{name}"):
            if name == MAZE or (name in rom_ids() and (own.environment or own.imported)):
                raise ValueError("a built-in game has this name. Choose another.")
            if name not in (*rom_ids(), *MINATAR_GAMES) and not (own.environment or own.imported):
                problem = "no Atari game has this name, so it needs an `environment`, or"
                hint = spelling(name, otherwise="")
                raise ValueError(f"{problem} `imported: true`. {hint}".strip())
    for name, size in file.sizes.items():
        with at(f"sizes.{name}.rollouts"):
            if size.expert is not None and "rollouts" not in size.model_fields_set:
                raise ValueError("this key is missing. Add it, or remove `expert`.")
        params["sizes"][name] = sized = {"expert": None, "rollouts": {}} | params["sizes"][name]
        _check_size(params, name, size)
        with at(f"sizes.{name}"):
            sized["expert"] = settle_expert(params, sized, written[name])
    for study in file.studies:
        with at("studies"):
            if study not in (known := file.sizes[file.size].studies):
                raise ValueError(
                    f"size `{file.size}` has no study `{study}`. {suggest(study, known)}"
                )
        with at(f"sizes.{file.size}.studies.{study}"):
            if not studies.expand(params, file.size, study):
                raise ValueError(
                    f"its `games` are not among `sizes.{file.size}.games`. Change either list, "
                    "or take the study out of `studies`."
                )
    check_hypotheses(params)


def _check_keys(values: Section, groups: tuple[type[Settings], ...]) -> None:
    """Check some of the groups' keys, each by itself."""
    owner = {key: group for group in groups for key in group.names()}
    for key, value in values.items():
        if key not in owner:
            raise ValueError(f"unknown key `{key}`. {suggest(key, owner)}")
        try:
            owner[key].model_validate({key: value})
        except ValidationError as failure:
            if own := [error for error in failure.errors() if error["type"] != "missing"]:
                raise ValidationError.from_exception_data(key, own) from None  # type: ignore[arg-type]


def _check_recipes(expert: Section) -> None:
    common = dict(expert)
    recipes = common.pop("recipes", None)
    with at("expert"):
        _check_keys(common, (Rainbow,))
        listed = recipes.values() if isinstance(recipes, dict) else ()
        if not listed or not all(isinstance(recipe, dict) for recipe in listed):
            raise ValueError("`recipes` must map each recipe's name to its settings.")
    for name, recipe in recipes.items():
        with at(f"expert.recipes.{name}"):
            Rainbow.model_validate(common | recipe)


def _check_game(params: Section, game: str, *others: str) -> None:
    """`others` are the further words that may stand in its place."""
    if game not in (*rom_ids(), *MINATAR_GAMES, *(own := [*params["own_games"], *others])):
        raise ValueError(f"unknown game `{game}`. {spelling(game, own)}")


def _check_sections(params: Section, where: str, sized: Section) -> None:
    """A size's, or one game's."""
    with at(f"{where}.expert"):
        resolve_expert(params["expert"], sized["expert"])
    with at(f"{where}.rollouts"):
        recording = Recording.model_validate(params["rollouts"] | sized["rollouts"])
        for key in ("steps", "held_out"):
            if getattr(recording, key) > MAX_STEPS:
                raise ValueError(f"`{key}` must be at most {MAX_STEPS:,}.")
    with at(f"{where}.runs"):
        _check_keys(sized["runs"], studies.GROUPS)


def _check_size(params: Section, name: str, size: _Size) -> None:
    with at(f"sizes.{name}"):
        if name == (taken := layout.imported().root).name:
            raise ValueError(f"{taken.as_posix()} holds imported datasets. Choose another name.")
    for place, game in enumerate(size.games):
        with at(f"sizes.{name}.games[{place}]"):
            _check_game(params, game)
    _check_sections(params, f"sizes.{name}", params["sizes"][name])
    for game in size.per_game:
        with at(where := f"sizes.{name}.per_game.{game}"):
            _check_game(params, game, *KINDS, MAZE)
        _check_sections(params, where, on_game(params["sizes"][name], game))
    count = 0
    for study, blocks in size.studies.items():
        for place, block in enumerate(blocks):
            with at(f"sizes.{name}.studies.{study}[{place}]"):
                count += _check_block(block, size)
                if count > MAX_RUNS:
                    raise ValueError(f"a size may have at most {MAX_RUNS:,} runs. Shorten a list.")
                for game in studies.Scope.pick(block).games or ():
                    _check_game(params, game, *KINDS)
                read: set[str] = set()
                for condition in studies.conditions(params, name, block):
                    _check_run(params, name, condition, study in params["studies"])
                    read.update(condition.values)
                for key in sorted(set(studies.axes(block)) - read):
                    raise ValueError(f"`{key}` affects none of this block's runs. Remove it.")


def _check_block(block: Section, size: _Size) -> int:
    """Returns how many runs the block asks for."""
    scope, axes = studies.Scope.pick(block), studies.axes(block)
    for key, values in axes.items():
        if not values:
            raise ValueError(f"`{key}` is an empty list. Give it a value.")
        for value in values:
            _check_keys({key: value}, (*studies.GROUPS, studies.Scope))
    games = len(scope.among(size.games)) or 1
    return math.prod(map(len, axes.values())) * games * len(size.seeds[: scope.max_seeds])


def _check_run(params: Section, size: str, condition: studies.Condition, on: bool) -> None:
    (run := condition.typed).check()
    for game in condition.games if run.plays_games else ():
        imported, steps = own_game(params, game).imported, recording_of(params, size, game).steps
        run.check_game(game, game in rom_ids(), imported, steps)
        if isinstance(run, OnlineRun) and imported and on:
            raise ValueError(f"{game} is imported, so it cannot be played. List other `games`.")
