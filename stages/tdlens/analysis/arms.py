"""The arms that the claims and the rank figures speak of, found by their settings."""

import itertools
from collections.abc import Sequence

from tdlens.analysis.results import Arm, Results, Untestable
from tdlens.learning.settings import SUPERVISED

ADAPTIVE = ("adam", "rmsprop")
ONE_STEP = ("q_learning", "sarsa")


def _each(
    results: Results, study: str, objectives: Sequence[str], optimizers: Sequence[str]
) -> list[Arm]:
    pairs = itertools.product(objectives, optimizers)
    return [results.one(study, objective=objective, optimizer=way) for objective, way in pairs]


def supervised(
    results: Results, objectives: Sequence[str] = SUPERVISED, optimizers: Sequence[str] = ADAPTIVE
) -> list[Arm]:
    return _each(results, "supervised", objectives, optimizers)


def evaluation(
    results: Results, objectives: Sequence[str] = ONE_STEP, optimizers: Sequence[str] = ADAPTIVE
) -> list[Arm]:
    return _each(results, "evaluation", objectives, optimizers)


def pooled_evaluation(results: Results) -> list[Arm]:
    """Without SGD, which runs on one game, for figure 8, and would narrow a figure to that game."""
    every = results.arms("evaluation")
    return [arm for arm in every if arm["optimizer"] != "sgd"] or every


def control(results: Results, optimizers: Sequence[str] = ADAPTIVE) -> list[Arm]:
    return _each(results, "control", ["q_learning"], optimizers)


def lambdas(results: Results) -> list[Arm]:
    return results.sweep("td_lambda", "lambda", objective="td_lambda")


def labels(results: Results) -> list[Arm]:
    """Every random-label arm, by number of classes and dataset size."""
    found = results.arms("memorisation", objective="random_labels")
    cells = sorted({(arm["classes"], arm["dataset_steps"]) for arm in found}) or [(None, None)]
    return [
        results.one("memorisation", objective="random_labels", classes=n, dataset_steps=steps)
        for n, steps in cells
    ]


def dataset_size(arm: Arm) -> float:
    """For ordering: `dataset_steps: 0` is the whole of D*."""
    return arm["dataset_steps"] or float("inf")


def extremes(arms: Sequence[Arm], values: Sequence[float], key: str) -> tuple[list[Arm], list[Arm]]:
    """The arms with the largest value, and those with the smallest."""
    if min(values) == max(values):
        raise Untestable(f"its study tries only one value of `{key}`")
    pairs = list(zip(arms, values, strict=True))
    return [a for a, v in pairs if v == max(values)], [a for a, v in pairs if v == min(values)]


def withholding(results: Results) -> tuple[Arm, Arm]:
    """The arm that withholds the most states by RAM, and the one that withholds none."""
    none = results.one("withholding", withhold=0)
    some = [
        a for a in results.variants("withholding", none, "withhold") if a["withhold_by"] == "ram"
    ]
    if not some:
        raise Untestable("`withholding` has no runs with withhold_by ram")
    return some[-1], none


def rank_base(results: Results, objective: str = "q_learning") -> Arm:
    return results.one("rank", "offline", objective=objective)


def rank_variants(results: Results, key: str) -> list[Arm]:
    """The offline arms that switch one remedy on."""
    base = rank_base(results)
    return [arm for arm in results.variants("rank", base, key) if arm[key] != base[key]]


def rank_fresh(results: Results) -> Arm:
    for arm in rank_variants(results, "reset_period"):
        if arm["reset_period"] == arm["target_period"]:
            return arm
    raise Untestable("`rank` has no runs whose `reset_period` equals their `target_period`")


def rank_penalised(results: Results) -> Arm:
    if not (found := rank_variants(results, "penalty")):
        raise Untestable("`rank` has no runs with a `penalty`")
    return min(found, key=lambda arm: abs(arm["penalty"] - 0.001))


def rank_periods(results: Results, source: str = "offline") -> list[Arm]:
    """Q-learning by gradient steps an iteration."""
    return results.sweep("rank", "target_period", "updates", source=source, objective="q_learning")


def rank_online(results: Results) -> list[Arm]:
    return results.sweep("rank", "updates_per_step", source="online")
