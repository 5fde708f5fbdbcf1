"""The `experts` stage: one job for each game that is not imported, or for each seed of it."""

from typing import Any

import numpy as np
from safetensors.numpy import load_file

from tdlens.envs.settings import SIDE, Emulator, environment_settings, own_game
from tdlens.errors import UserError
from tdlens.expert.settings import DIVERGED, Rainbow, experts_of, resolve_expert
from tdlens.fanout.job import Job, Plan
from tdlens.jobs import Cost, Kind
from tdlens.keys.version1 import keyed
from tdlens.store import layout

KIND = Kind("expert", "tdlens.expert.job")
_BYTES = {"small": 3_900_000, "nature": 28_500_000, "paper": 78_000_000}
_SCORING = ("seed", "evaluation_episodes", "evaluation_epsilon")


def plan(params: dict[str, Any], size: str) -> Plan:
    sized = params["sizes"][size]
    rainbow = resolve_expert(params["expert"], sized["expert"])
    jobs = []
    for name, (game, seed) in experts_of(params, size).items():
        own, steps = own_game(params, game), rainbow.steps
        settings = rainbow.plain() | {"seed": rainbow.seed + seed, "per_seed": False}
        if own.expert:
            settings, steps = {key: settings[key] for key in _SCORING} | {"expert": own.expert}, 0
        settings = keyed(settings | environment_settings(params, game), Rainbow, Emulator)
        memory = min(rainbow.replay, steps) * (SIDE**2 + 400) + 10 * _BYTES[rainbow.network]
        jobs.append(Job(name, KIND, settings, cost=Cost(memory, disk=_BYTES[rainbow.network])))
    return Plan("experts", layout.experts(size), jobs)


def require_finite(size: str) -> None:
    """Training stops when it diverges, but an expert that is reused may be older than that."""
    store = layout.experts(size)
    for game in store.jobs():
        path = store.path(game, layout.WEIGHTS)
        if path.exists() and not all(np.isfinite(w).all() for w in load_file(path).values()):
            raise UserError(f"{game}: {DIVERGED}")
