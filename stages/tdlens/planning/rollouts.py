"""The `rollouts` stage: D* and the held-out episodes, for each seed and each game not imported."""

from collections.abc import Iterator
from typing import Any

from tdlens.envs.settings import SIDE, Emulator, environment_settings, own_game
from tdlens.envs.traits import game_traits
from tdlens.expert.settings import expert_name
from tdlens.fanout.job import Input, Job, Plan
from tdlens.jobs import EPISODE_STEPS, Cost, Kind
from tdlens.keys.version1 import keyed
from tdlens.rollouts.settings import Recording, recording_of
from tdlens.store import layout

KIND = Kind("rollout", "tdlens.rollouts.job")
_STEP_BYTES = 450
"""Compressed, on MsPacman."""


def _parts(recording: Recording) -> Iterator[Recording]:
    """D*, and the held-out episodes."""
    yield recording.model_copy(update={"held_out": 0})
    if recording.held_out:
        yield recording.model_copy(update={"steps": recording.held_out})


def plan(params: dict[str, Any], size: str) -> Plan:
    sized = params["sizes"][size]
    if sized["expert"] is None:
        return Plan("rollouts", layout.rollouts(size), [])
    emulator = Emulator.model_validate(params["atari"])
    longest = emulator.max_frames // emulator.frame_skip

    def job(game: str, seed: int, part: Recording) -> Job:
        own = own_game(params, game).expert
        # A user's expert takes one state at a time.
        part = part.model_copy(update={"emulators": 1}) if own else part
        held = 2 * longest + min((part.emulators - 1) * longest, part.steps)
        settings = keyed(part.plain() | environment_settings(params, game), Recording, Emulator)
        expert = Input(layout.experts(size), expert_name(params, size, game, seed), layout.WEIGHTS)
        return Job(
            layout.rollout_name(game, seed, part.held_out > 0),
            KIND,
            settings | {"seed": seed} | ({"expert": own} if own else {}),
            {} if own else {"expert": expert},
            Cost(held * SIDE**2, disk=(part.steps + EPISODE_STEPS // 2) * _STEP_BYTES),
            game_traits(settings),
        )

    jobs = [
        job(game, int(seed), part)
        for game in sized["games"]
        if not own_game(params, game).imported
        for seed in sized["seeds"]
        for part in _parts(recording_of(params, size, game))
    ]
    return Plan("rollouts", layout.rollouts(size), jobs)
