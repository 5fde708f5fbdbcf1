"""A `runs` stage: one job for each run of a study."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from tdlens import plugins
from tdlens.envs.settings import own_game
from tdlens.envs.traits import game_traits
from tdlens.fanout.job import Input, Job, Plan
from tdlens.keys.unrecorded import resolved
from tdlens.runs.kinds import SOURCES, Dataset, OfflineRun
from tdlens.runs.studies import Run, expand
from tdlens.store import layout


def outline(params: dict[str, Any], size: str, study: str) -> Plan:
    """The jobs without their costs, for which no stored file is read."""

    def job(run: Run) -> Job:
        settings, typed = run.settings, run.condition.typed
        inputs = _inputs(params, size, settings) if isinstance(typed, OfflineRun) else {}
        traits = game_traits(settings)
        return Job(run.name, typed.kind, settings, inputs, traits=traits, basis=_basis(settings))

    return Plan(study, layout.runs(size, study), [job(run) for run in expand(params, size, study)])


def plan(
    params: dict[str, Any], size: str, study: str, expected: Callable[[str], Dataset] | None = None
) -> Plan:
    """With the D* that is `expected` of each game, the rollouts need not exist yet."""

    @cache
    def dataset(game: str, source: Input | None) -> Dataset:
        if source is None:
            return Dataset(0)
        if expected and source.store != layout.imported():
            return expected(game)
        results = source.record().results
        return Dataset(results["steps"], results["frame_bytes"])

    def priced(job: Job) -> Job:
        typed = SOURCES[job.kind.name].parse(resolved(job.kind.name, job.settings))
        return replace(job, cost=typed.cost(dataset(typed.game, job.inputs.get("rollout"))))

    bare = outline(params, size, study)
    return replace(bare, jobs=[priced(job) for job in bare.jobs])


def _inputs(params: dict[str, Any], size: str, settings: dict[str, Any]) -> dict[str, Input]:
    game, seed = settings["game"], settings["seed"]
    if own_game(params, game).imported:
        return {"rollout": Input(layout.imported(), game, layout.ROLLOUT)}
    names = {"rollout": layout.rollout_name(game, seed)}
    if "held_out" in settings:
        names["held_out"] = layout.rollout_name(game, seed, held_out=True)
    return {key: Input(layout.rollouts(size), name, layout.ROLLOUT) for key, name in names.items()}


def _basis(settings: dict[str, Any]) -> dict[str, Any] | None:
    """The same run without its untrained score, if its stored weights are all that it acts by."""
    own = any(plugins.is_plugin(settings.get(key)) for key in ("network", "objective"))
    if own or not settings.get("evaluate_untrained"):
        return None
    return {key: value for key, value in settings.items() if key != "evaluate_untrained"}
