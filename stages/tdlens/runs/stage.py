"""A `runs` stage: one job for each run of a study."""

from functools import cache
from typing import Any

from tdlens.envs.settings import own_game
from tdlens.fanout.job import Input, Job, Plan
from tdlens.runs.kinds import Dataset, OfflineRun
from tdlens.runs.studies import Run, expand
from tdlens.store import layout


def plan(params: dict[str, Any], size: str, study: str, expected_steps: int = 0) -> Plan:
    """With `expected_steps`, the rollouts need not exist yet."""

    @cache
    def data(game: str, seed: int) -> tuple[dict[str, Input], Dataset]:
        if own_game(params, game).imported:
            source = Input(layout.imported(), game, layout.ROLLOUT)
        else:
            source = Input(layout.rollouts(size), layout.rollout_name(game, seed), layout.ROLLOUT)
            if expected_steps:
                return {"rollout": source}, Dataset(expected_steps)
        results = source.record().results
        return {"rollout": source}, Dataset(results["steps"], results["frame_bytes"])

    def job(run: Run) -> Job:
        typed = run.condition.typed
        offline = isinstance(typed, OfflineRun)
        inputs, dataset = data(run.game, run.seed) if offline else ({}, Dataset(0))
        return Job(run.name, typed.kind, run.settings, inputs, typed.cost(dataset))

    return Plan(study, layout.runs(size, study), [job(run) for run in expand(params, size, study)])
