"""A size as one of its games sees it. `per_game` gives games their own expert, D* and runs."""

from collections.abc import Callable, Mapping
from typing import Any

from tdlens.envs.settings import MINATAR_GAMES, rom_ids

KINDS: dict[str, Callable[[], dict[str, str]]] = {"Atari": rom_ids, "MinAtar": MINATAR_GAMES.copy}
"""Words that stand for all games of a kind, in `per_game` and in a block's `games`."""


def covers(name: str, game: str) -> bool:
    return name == game or (name in KINDS and game in KINDS[name]())


def entries(size: Mapping[str, Any], game: str) -> dict[str, dict[str, Any]]:
    """Those of `per_game` that apply to a game: its kind's, and then its own."""
    listed = size.get("per_game", {})
    names = sorted((name for name in listed if covers(name, game)), key=lambda name: name == game)
    return {name: listed[name] for name in names}


def on_game(size: Mapping[str, Any], game: str) -> dict[str, Any]:
    """The size, with the game's entries merged over its `expert`, `rollouts` and `runs`.

    An `expert` that names a recipe starts afresh, since the size's keys tune another recipe.
    """
    seen = dict(size)
    for entry in entries(size, game).values():
        for section, own in entry.items():
            seen[section] = own if "recipe" in own else (seen[section] or {}) | own
    return seen


def place_of(size: Mapping[str, Any], game: str, section: str, key: str | None = None) -> str:
    """Where in a size a game's section, or one key of it, was last set."""
    for name, entry in reversed(entries(size, game).items()):
        if section in entry and (key is None or key in entry[section]):
            return f"per_game.{name}.{section}"
    return section
