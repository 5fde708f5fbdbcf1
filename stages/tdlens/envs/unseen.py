"""How much of a game is held out, to tell whether a run has learnt."""

from collections.abc import Mapping
from typing import Any

from tdlens.envs.per_game import on_game
from tdlens.envs.settings import own_game

_STEPS = 3000
"""Foresight's bound, 4/√steps, is down to its floor of 0.1 from 1,600 steps on."""


def unseen_of(params: Mapping[str, Any], sized: Mapping[str, Any], game: str) -> dict[str, Any]:
    """`held_out` as it is set for this game, or else the default."""
    rollouts = params["rollouts"] | on_game(sized, game)["rollouts"]
    if "held_out" in rollouts:
        return {"held_out": rollouts["held_out"]}
    return {"held_out": _STEPS, "held_out_fits": own_game(params, game).imported}
