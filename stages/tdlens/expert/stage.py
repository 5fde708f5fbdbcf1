"""The `experts` stage: one job for each game."""

from typing import Any

from tdlens.atari.settings import SIDE, Emulator
from tdlens.expert.settings import resolve_expert
from tdlens.fanout.job import Job, Plan
from tdlens.store import layout


def plan(params: dict[str, Any], size: str) -> Plan:
    sized = params["sizes"][size]
    rainbow = resolve_expert(params["expert"], sized["expert"])
    shared = rainbow.plain() | Emulator.model_validate(params["atari"]).plain()
    memory = min(rainbow.replay, rainbow.steps) * (SIDE**2 + 256)
    jobs = [
        Job(game, "tdlens.expert.job", shared | {"game": game}, memory=memory, work=rainbow.steps)
        for game in sized["games"]
    ]
    return Plan("experts", layout.experts(size), jobs)
