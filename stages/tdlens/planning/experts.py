"""The `experts` stage: one job for each game that is not imported, or for each seed of it.

In a size with no expert, the job only scores random play.
"""

from dataclasses import replace

from tdlens.envs.settings import SIDE
from tdlens.errors import UserError
from tdlens.expert.settings import DIVERGED, ExpertSettings, Rainbow, Scoring
from tdlens.fanout.job import Job, Plan
from tdlens.jobs import Cost
from tdlens.learning.settings import SIZES
from tdlens.params.games import (
    baselines_of,
    environment_of,
    expert_clips,
    experts_of,
    own_game,
    rainbow_of,
)
from tdlens.params.schema import Params
from tdlens.store import layout
from tdlens.store.records import Record

_BYTES = {"small": 3_900_000, "nature": 28_500_000, "paper": 78_000_000, "grid": 2_400_000}
_UPDATE_WORK = 3
"""Rainbow's update, with its steps, in those of a run on the same network; roughly."""


def plan(params: Params, size: str) -> Plan:
    jobs = []
    for name, (game, seed) in experts_of(params, size).items():
        rainbow = rainbow_of(params, size, game)
        rainbow = rainbow.but(seed=rainbow.seed + seed)
        settings, weights = _scored(params, game, rainbow), _BYTES[rainbow.network]
        if own := own_game(params, game).expert:
            settings, replay, updates = replace(settings, expert=own), 0, 0
        else:
            raw = not expert_clips(params, size, game)
            settings = replace(settings, rainbow=rainbow, raw_rewards=raw)
            replay = min(rainbow.replay, rainbow.steps) * (SIDE**2 + 400)
            updates = (rainbow.steps - rainbow.warmup) // rainbow.update_period
        work = 1 + updates * _UPDATE_WORK * SIZES[rainbow.network].work
        jobs.append(Job(name, settings, cost=Cost(replay + 10 * weights, disk=weights, work=work)))
    for name, game in baselines_of(params, size).items():
        jobs.append(Job(name, _scored(params, game, rainbow_of(params, size, game))))
    return Plan("experts", layout.experts(size), jobs)


def _scored(params: Params, game: str, rainbow: Rainbow) -> ExpertSettings:
    return ExpertSettings(environment_of(params, game), Scoring.pick(rainbow.plain()))


def fitted_atoms(size: str) -> list[str]:
    """A line for each game on which `auto` chose them."""
    store = layout.experts(size)
    records = (Record.read(store.path(name, layout.RECORD)) for name in store.jobs())
    limits = {record.settings["game"]: record.results.get("value_limit") for record in records}
    return [f"{game}: `value_limit` is {limit:g}" for game, limit in limits.items() if limit]


def require_finite(size: str) -> None:
    """Training stops when it diverges, but an expert that is reused may be older than that."""
    import numpy as np
    from safetensors.numpy import load_file  # The light install lacks it, and plans all the same.

    store = layout.experts(size)
    for game in store.jobs():
        path = store.path(game, layout.WEIGHTS)
        if path.exists() and not all(np.isfinite(w).all() for w in load_file(path).values()):
            raise UserError(f"{game}: {DIVERGED}")
