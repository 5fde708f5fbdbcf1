"""A `runs` stage: one job for each run of a study."""

import ast
from collections.abc import Callable
from functools import cache
from typing import Any

from tdlens import plugins
from tdlens.envs.settings import own_game
from tdlens.envs.traits import game_traits
from tdlens.fanout.job import Input, Job, Plan
from tdlens.keys.code import Source, is_ours, source_file
from tdlens.runs.kinds import Dataset, OfflineRun
from tdlens.runs.studies import Run, expand
from tdlens.store import layout


def _has_hooks(objective: str | None) -> bool:
    """Whether a plug-in's files define a method that is handed θ, from which targets may follow."""
    if not plugins.is_plugin(objective):
        return False
    names = Source().imported(plugins.parse(str(objective))[0])
    files = (path for name in names if not is_ours(name) and (path := source_file(name)))
    nodes = (node for path in files for node in ast.walk(ast.parse(path.read_bytes())))
    return any(isinstance(n, ast.FunctionDef) and n.name in ("attach", "refresh") for n in nodes)


def plan(
    params: dict[str, Any], size: str, study: str, expected: Callable[[str], Dataset] | None = None
) -> Plan:
    """With the D* that is `expected` of each game, the rollouts need not exist yet."""
    hooks = cache(_has_hooks)

    @cache
    def data(game: str, seed: int, held_out: bool) -> tuple[dict[str, Input], Dataset]:
        if own_game(params, game).imported:
            inputs = {"rollout": Input(layout.imported(), game, layout.ROLLOUT)}
        else:
            names = {"rollout": layout.rollout_name(game, seed)}
            names |= {"held_out": layout.rollout_name(game, seed, True)} if held_out else {}
            inputs = {k: Input(layout.rollouts(size), v, layout.ROLLOUT) for k, v in names.items()}
            if expected:
                return inputs, expected(game)
        results = inputs["rollout"].record().results
        return inputs, Dataset(results["steps"], results["frame_bytes"])

    def job(run: Run) -> Job:
        settings = run.settings
        typed = run.condition.typed.parse(settings)
        offline, held_out = isinstance(typed, OfflineRun), "held_out" in settings
        inputs, dataset = data(run.game, run.seed, held_out) if offline else ({}, Dataset(0))
        traits = game_traits(settings) | (
            {"hooks": True} if hooks(settings.get("objective")) else {}
        )
        return Job(run.name, typed.kind, settings, inputs, typed.cost(dataset), traits)

    return Plan(study, layout.runs(size, study), [job(run) for run in expand(params, size, study)])
