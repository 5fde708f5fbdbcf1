"""The `rollouts` stage: one job for each game and seed."""

from typing import Any

from tdlens.atari.settings import SIDE, Emulator
from tdlens.fanout.job import Input, Job, Plan
from tdlens.rollouts.settings import Recording
from tdlens.store import layout


def plan(params: dict[str, Any], size: str) -> Plan:
    sized = params["sizes"][size]
    recording = Recording.model_validate(params["rollouts"] | sized["rollouts"])
    emulator = Emulator.model_validate(params["atari"])
    jobs = [
        Job(
            layout.rollout_name(game, seed),
            "tdlens.rollouts.job",
            recording.plain() | emulator.plain() | {"game": game, "seed": seed},
            {"expert": Input(layout.experts(size), game, layout.WEIGHTS)},
            memory=2 * SIDE**2 * emulator.max_frames // emulator.frame_skip,
            work=recording.steps,
        )
        for game in sized["games"]
        for seed in map(int, sized["seeds"])
    ]
    return Plan("rollouts", layout.rollouts(size), jobs)
