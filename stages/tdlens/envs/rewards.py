"""Whose rewards are learnt as their sign."""

from typing import Literal

from tdlens.envs.settings import MINATAR_GAMES, OwnGame

Clipping = Literal[True, False, "auto"]

_PAY_ZERO_OR_ONE = {name for game, name in MINATAR_GAMES.items() if game != "MinAtarSeaquest"}


def on_atari_scale(game: OwnGame) -> bool:
    """Whether it is an Atari game, or a built-in game whose rewards are their own signs."""
    return not game.imported and (game.environment is None or game.environment in _PAY_ZERO_OR_ONE)


def clips(game: OwnGame, setting: Clipping) -> bool:
    """What a `clip_rewards` means on this game."""
    return on_atari_scale(game) if setting == "auto" else setting
