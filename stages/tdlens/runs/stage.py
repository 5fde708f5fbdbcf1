"""A `runs` stage: one job for each run of a study."""

from functools import cache
from typing import Any

from tdlens.atari.settings import SIDE
from tdlens.fanout.job import Input, Job, Plan
from tdlens.games.settings import own_game
from tdlens.runs import cost
from tdlens.runs.studies import Run, expand
from tdlens.store import layout

_ROW_BYTES = 400
"""The bookkeeping of one state: its stack, RAM, cached values and last visit."""


def plan(params: dict[str, Any], size: str, study: str, expected_steps: int = 0) -> Plan:
    """With `expected_steps`, the rollouts need not exist yet."""

    @cache
    def dataset(game: str, seed: int) -> tuple[Input, int, int]:
        """A run's data, its steps, and the bytes of a frame."""
        if own_game(params, game).imported:
            source = Input(layout.imported(), game, layout.ROLLOUT)
        else:
            source = Input(layout.rollouts(size), layout.rollout_name(game, seed), layout.ROLLOUT)
            if expected_steps:
                return source, expected_steps, SIDE**2
        results = source.record().results
        return source, results["steps"], results["frame_bytes"]

    def job(run: Run) -> Job:
        source, values = run.condition.source, run.condition.values
        inputs, states, own, shared = {}, values.get("maze_steps", 0), 0, 0
        if source == "offline":
            inputs["rollout"], states, frame = dataset(run.game, run.seed)
            own, shared = states * _ROW_BYTES, states * frame
        elif source == "online":
            states = min(values["buffer"], values["steps"])
            own = states * (_ROW_BYTES + (0 if values["network"] == "mlp" else SIDE**2))
        disk, effort = cost.disk(source, values), cost.effort(source, values, states)
        return Job(run.name, source, run.settings, inputs, own, shared, disk, effort)

    return Plan(study, layout.runs(size, study), [job(run) for run in expand(params, size, study)])
