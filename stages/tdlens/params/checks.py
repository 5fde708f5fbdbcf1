"""Checking every key of every size, alone and against the others."""

from collections import Counter
from typing import Annotated, Any

from pydantic import AfterValidator, Field, ValidationError

from tdlens.envs.per_game import KINDS, on_game
from tdlens.envs.settings import MAZE, MINATAR_GAMES, Emulator, OwnGame, rom_ids
from tdlens.expert.settings import Rainbow, resolve_expert
from tdlens.fanout.settings import Execution
from tdlens.params.hypotheses import Hypothesis, check_hypotheses
from tdlens.params.names import Name, spelling
from tdlens.params.reading import at
from tdlens.params.runs import check_count, check_runs, count_arms
from tdlens.params.sizes import inherited, settle_expert
from tdlens.rollouts.settings import Recording
from tdlens.runs import studies
from tdlens.settings import Settings, Whole, suggest
from tdlens.store import layout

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
    check_runs(params, file.size, file.studies)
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
    for study, blocks in size.studies.items():
        for place, block in enumerate(blocks):
            with at(f"sizes.{name}.studies.{study}[{place}]"):
                _check_block(params, block)


def _check_block(params: Section, block: Section) -> None:
    """By itself, whatever its size. `check_runs` holds it against the rest."""
    scope = studies.Scope.pick(block)
    for key, values in studies.axes(block).items():
        if not values:
            raise ValueError(f"`{key}` is an empty list. Give it a value.")
        for value in values:
            _check_keys({key: value}, (*studies.GROUPS, studies.Scope))
    check_count(arms := count_arms(block))
    if isinstance(scope.label, list) and len(scope.label) != arms:
        raise ValueError(f"`label` lists {len(scope.label)} names for {arms} arms.")
    for game in scope.games or ():
        _check_game(params, game, *KINDS)
