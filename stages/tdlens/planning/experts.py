"""The `experts` stage: one job for each game that is not imported, or for each seed of it.

In a size with no expert, the job only scores random play.
"""

from typing import Any

import numpy as np
from safetensors.numpy import load_file

from tdlens.envs.settings import SIDE, Emulator, environment_settings, own_game
from tdlens.envs.traits import game_traits
from tdlens.errors import UserError
from tdlens.expert.settings import (
    DIVERGED,
    Rainbow,
    baselines_of,
    expert_clips,
    experts_of,
    rainbow_of,
)
from tdlens.fanout.job import Job, Plan
from tdlens.jobs import Cost, Kind
from tdlens.keys.version1 import keyed
from tdlens.store import layout
from tdlens.store.records import Record

KIND = Kind("expert", "tdlens.expert.job")
_BYTES = {"small": 3_900_000, "nature": 28_500_000, "paper": 78_000_000, "grid": 2_400_000}
_SCORING = ("seed", "evaluation_episodes", "evaluation_epsilon")


def plan(params: dict[str, Any], size: str) -> Plan:
    jobs = []
    for name, (game, seed) in experts_of(params, size).items():
        rainbow = rainbow_of(params, size, game)
        own, steps = own_game(params, game), rainbow.steps
        settings = rainbow.plain() | {"seed": rainbow.seed + seed, "per_seed": False}
        if own.expert:
            settings, steps = {key: settings[key] for key in _SCORING} | {"expert": own.expert}, 0
        elif not expert_clips(params, size, game):
            settings["raw_rewards"] = True
        settings = keyed(settings | environment_settings(params, game), Rainbow, Emulator)
        memory = min(rainbow.replay, steps) * (SIDE**2 + 400) + 10 * _BYTES[rainbow.network]
        cost = Cost(memory, disk=_BYTES[rainbow.network])
        jobs.append(Job(name, KIND, settings, cost=cost, traits=game_traits(settings)))
    for name, game in baselines_of(params, size).items():
        rainbow = rainbow_of(params, size, game)
        settings = {key: getattr(rainbow, key) for key in _SCORING} | {"random_only": True}
        jobs.append(Job(name, KIND, keyed(settings | environment_settings(params, game), Emulator)))
    return Plan("experts", layout.experts(size), jobs)


def fitted_atoms(size: str) -> list[str]:
    """A line for each game on which `auto` chose them."""
    store = layout.experts(size)
    records = (Record.read(store.path(name, layout.RECORD)) for name in store.jobs())
    limits = {record.settings["game"]: record.results.get("value_limit") for record in records}
    return [f"{game}: `value_limit` is {limit:g}" for game, limit in limits.items() if limit]


def require_finite(size: str) -> None:
    """Training stops when it diverges, but an expert that is reused may be older than that."""
    store = layout.experts(size)
    for game in store.jobs():
        path = store.path(game, layout.WEIGHTS)
        if path.exists() and not all(np.isfinite(w).all() for w in load_file(path).values()):
            raise UserError(f"{game}: {DIVERGED}")
