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
    def data(game: str, seed: int, held_out: bool) -> tuple[dict[str, Input], Dataset]:
        if own_game(params, game).imported:
            inputs = {"rollout": Input(layout.imported(), game, layout.ROLLOUT)}
        else:
            names = {"rollout": layout.rollout_name(game, seed)}
            names |= {"held_out": layout.rollout_name(game, seed, True)} if held_out else {}
            inputs = {k: Input(layout.rollouts(size), v, layout.ROLLOUT) for k, v in names.items()}
            if expected_steps:
                return inputs, Dataset(expected_steps)
        results = inputs["rollout"].record().results
        return inputs, Dataset(results["steps"], results["frame_bytes"])

    def job(run: Run) -> Job:
        settings = run.settings
        typed = run.condition.typed.parse(settings)
        offline, held_out = isinstance(typed, OfflineRun), "held_out" in settings
        inputs, dataset = data(run.game, run.seed, held_out) if offline else ({}, Dataset(0))
        return Job(run.name, typed.kind, settings, inputs, typed.cost(dataset))

    return Plan(study, layout.runs(size, study), [job(run) for run in expand(params, size, study)])
