"""Groups of arms that several topics and tables use, and what tells arms apart."""

from collections.abc import Sequence

from tdlens.report.loading.results import PROBE_KEYS, Arm, Results

ADAPTIVE = ("adam", "rmsprop")
ONE_STEP = ("q_learning", "sarsa")


def pooled_evaluation(results: Results) -> list[Arm]:
    """Without SGD, which runs on one game, for figure 8, and would narrow a figure to that game."""
    every = results.arms("evaluation")
    return [arm for arm in every if arm["optimizer"] != "sgd"] or every


def lambda_sweep(results: Results) -> list[Arm]:
    return results.sweep("td_lambda", "lambda", objective="td_lambda")


def random_labels(results: Results) -> list[Arm]:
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


def varying_keys(arms: Sequence[Arm], rates: bool = True) -> list[str]:
    """The settings, other than objective and optimiser, that tell these arms apart.

    Without `rates`, `lr` is left out if it only follows the optimiser.
    """
    changed = dict.fromkeys(key for arm in arms for key in arm.condition.changed)
    keys = [key for key in changed if len({arm[key] for arm in arms}) > 1]
    if len({(arm["optimizer"], arm["lr"]) for arm in arms}) == len({a["optimizer"] for a in arms}):
        keys = [key for key in keys if key != "lr" or rates]
    learnt = [key for key in keys if key not in PROBE_KEYS]
    marks = {
        (arm.condition.source, *(arm[key] for key in ("objective", "optimizer", *learnt)))
        for arm in arms
    }
    return learnt if len(marks) == len(arms) else keys
