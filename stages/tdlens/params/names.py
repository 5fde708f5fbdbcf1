"""What sizes, studies and games may be called, and the spelling to use for a game."""

import re
from collections.abc import Iterable
from typing import Annotated

from pydantic import BeforeValidator

from tdlens.envs.settings import MINATAR_GAMES, rom_ids
from tdlens.settings import NAME, suggest

_GYM_ID = re.compile(
    r"(?:.*[/:])?(?P<game>.*?)(?:-ram)?(?:NoFrameskip|Deterministic)?(?P<version>-v\d+)?(?:\.bin)?",
    re.IGNORECASE | re.DOTALL,
)


def _name(value: object) -> object:
    if isinstance(value, str) and re.fullmatch(NAME, value):
        return value
    mended = re.sub(r"\W+", "_", str(value), flags=re.ASCII).strip("_")
    rule = (
        "a name starts with a letter, and has at most 64 letters (A to Z), digits and underscores."
    )
    if isinstance(value, str) and re.fullmatch(NAME, mended):
        raise ValueError(f"{rule} Call it `{mended}`.")
    raise ValueError(rule)


Name = Annotated[str, BeforeValidator(_name)]


def spelling(game: str, own_games: Iterable[str] = (), otherwise: str | None = None) -> str:
    """Advice on an unknown game, which may be written as Gymnasium's id or as the ROM's."""
    parts, known = _GYM_ID.fullmatch(game), [*rom_ids(), *own_games, *MINATAR_GAMES]
    assert parts
    small = "MinAtar" if "minatar" in game.lower() else ""
    for name in known:
        if _letters(name) == _letters(small + re.sub("(?i)minatar", "", parts["game"])):
            return f"Write `{name}`."
    if parts["version"] and not re.search("ALE/|NoFrameskip|Deterministic", game):
        name = re.sub(r"\W", "", parts["game"])
        return (
            f"To use a Gymnasium environment, add `{name}: {{environment: {game}}}` to "
            f"`own_games`, and write `{name}` here. {suggest(name, known, '')}"
        ).strip()
    return suggest(parts["game"], known, otherwise)


def _letters(name: str) -> str:
    return re.sub(r"[^a-z0-9]", "", name.lower())
