"""The `rollouts` stage: one job for each seed of each game that is not imported."""

from typing import Any

from tdlens.atari.settings import SIDE, Emulator
from tdlens.fanout.effort import EPISODE_STEPS
from tdlens.fanout.job import Input, Job, Plan
from tdlens.games.settings import environment_settings, own_game
from tdlens.keys.version1 import keyed
from tdlens.rollouts.settings import Recording
from tdlens.store import layout

_STEP_BYTES = 450
"""Compressed, on MsPacman."""


def plan(params: dict[str, Any], size: str, network: str = "small") -> Plan:
    """`network` is the expert's; it only weighs the effort."""
    sized = params["sizes"][size]
    recording = Recording.model_validate(params["rollouts"] | sized["rollouts"])
    emulator = Emulator.model_validate(params["atari"])
    steps = recording.steps + EPISODE_STEPS / 2
    effort = dict.fromkeys(["step", "pack", f"rainbow_act/{network}"], steps)
    jobs = [
        Job(
            layout.rollout_name(game, seed),
            "rollout",
            keyed(recording.plain() | environment_settings(params, game), Recording, Emulator)
            | {"seed": seed}
            | ({"expert": own.expert} if own.expert else {}),
            {} if own.expert else {"expert": Input(layout.experts(size), game, layout.WEIGHTS)},
            memory=2 * SIDE**2 * emulator.max_frames // emulator.frame_skip,
            disk=int(steps * _STEP_BYTES),
            effort=effort | {"job": 1, "reset": steps / EPISODE_STEPS + 1},
        )
        for game in sized["games"]
        if not (own := own_game(params, game)).imported
        for seed in map(int, sized["seeds"])
    ]
    return Plan("rollouts", layout.rollouts(size), jobs)
