"""The `experts` stage: one job for each game that is not imported."""

from typing import Any

import numpy as np
from safetensors.numpy import load_file

from tdlens.atari.settings import SIDE, Emulator
from tdlens.errors import UserError
from tdlens.expert.settings import DIVERGED, Rainbow, resolve_expert
from tdlens.fanout.effort import EPISODE_STEPS
from tdlens.fanout.job import Job, Plan
from tdlens.games.settings import environment_settings, own_game
from tdlens.keys.version1 import keyed
from tdlens.store import layout

_BYTES = {"small": 3_900_000, "nature": 28_500_000, "paper": 78_000_000}
_SCORING = ("seed", "evaluation_episodes", "evaluation_epsilon")


def plan(params: dict[str, Any], size: str) -> Plan:
    sized = params["sizes"][size]
    rainbow = resolve_expert(params["expert"], sized["expert"])
    network, played = rainbow.network, rainbow.evaluation_episodes * EPISODE_STEPS
    jobs = []
    for game in sized["games"]:
        if (own := own_game(params, game)).imported:
            continue
        settings, steps = rainbow.plain(), rainbow.steps
        if own.expert:
            settings, steps = {key: settings[key] for key in _SCORING} | {"expert": own.expert}, 0
        learning = max(0, steps - rainbow.warmup)
        effort = {
            "job": 1,
            "step": steps + 2 * played,
            "reset": (steps + 2 * played) / EPISODE_STEPS + 3,
            f"rainbow_act/{network}": learning + played,
            f"rainbow_update/{network}": learning / rainbow.update_period * rainbow.batch_size / 32,
        }
        jobs.append(
            Job(
                game,
                "expert",
                keyed(settings | environment_settings(params, game), Rainbow, Emulator),
                memory=min(rainbow.replay, steps) * (SIDE**2 + 256),
                disk=_BYTES[network],
                effort=effort,
            )
        )
    return Plan("experts", layout.experts(size), jobs)


def require_finite(size: str) -> None:
    """Training stops when it diverges, but an expert that is reused may be older than that."""
    shelf = layout.experts(size)
    for game in shelf.jobs():
        path = shelf.path(game, layout.WEIGHTS)
        if path.exists() and not all(np.isfinite(w).all() for w in load_file(path).values()):
            raise UserError(f"{game}: {DIVERGED}")
