"""Whose rewards are learnt as their sign."""

from collections.abc import Mapping
from typing import Any, Literal

from tdlens.envs.settings import MINATAR_GAMES, own_game

Clipping = Literal[True, False, "auto"]

_PAY_ZERO_OR_ONE = {name for game, name in MINATAR_GAMES.items() if game != "MinAtarSeaquest"}


def on_atari_scale(params: Mapping[str, Any], game: str) -> bool:
    """Whether it is an Atari game, or a built-in game whose rewards are their own signs."""
    own = own_game(params, game)
    return not own.imported and (own.environment is None or own.environment in _PAY_ZERO_OR_ONE)


def clips(params: Mapping[str, Any], game: str, setting: Clipping) -> bool:
    """What a `clip_rewards` means on this game."""
    return on_atari_scale(params, game) if setting == "auto" else setting
