"""The `rollouts` stage: one job for each seed of each game that is not imported."""

from typing import Any

from tdlens.envs.settings import SIDE, Emulator, environment_settings, own_game
from tdlens.fanout.job import Input, Job, Plan
from tdlens.jobs import EPISODE_STEPS, Cost, Kind
from tdlens.keys.version1 import keyed
from tdlens.rollouts.settings import Recording
from tdlens.store import layout

KIND = Kind("rollout", "tdlens.rollouts.job")
_STEP_BYTES = 450
"""Compressed, on MsPacman."""


def plan(params: dict[str, Any], size: str) -> Plan:
    sized = params["sizes"][size]
    recording = Recording.model_validate(params["rollouts"] | sized["rollouts"])
    emulator = Emulator.model_validate(params["atari"])
    longest = 2 * SIDE**2 * emulator.max_frames // emulator.frame_skip
    cost = Cost(longest, disk=(recording.steps + EPISODE_STEPS // 2) * _STEP_BYTES)
    jobs = [
        Job(
            layout.rollout_name(game, seed),
            KIND,
            keyed(recording.plain() | environment_settings(params, game), Recording, Emulator)
            | {"seed": seed}
            | ({"expert": own.expert} if own.expert else {}),
            {} if own.expert else {"expert": Input(layout.experts(size), game, layout.WEIGHTS)},
            cost,
        )
        for game in sized["games"]
        if not (own := own_game(params, game)).imported
        for seed in map(int, sized["seeds"])
    ]
    return Plan("rollouts", layout.rollouts(size), jobs)
