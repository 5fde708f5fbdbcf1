"""The groups of the papers' arms that several topics use."""

from dataclasses import replace

from tdlens.report.drawing.style import Style, describe, styles_of, with_twins
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Untestable

ADAPTIVE = ("adam", "rmsprop")
ONE_STEP = ("q_learning", "sarsa")
IN_WORDS = {"reg": "regression", "q_learning": "Q-learning", "sarsa": "Sarsa"}
"""The objectives of the main finding, for a reader who has not met their names."""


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


def control_beside_evaluation(results: Results) -> tuple[list[Arm], list[Style]]:
    """The control arms, then offline Q-learning with the same optimisers in lighter shades."""
    online = results.arms("control")
    named = [style.named("control: {}") for style in styles_of(online)]
    styles = dict(zip(online, named, strict=True))
    for way in ("adam", "rmsprop"):
        try:
            offline = results.one("evaluation", objective="q_learning", optimizer=way)
            style = styles[results.one("control", optimizer=way)].lighter()
        except Untestable:
            continue
        label = f"evaluation: {describe(offline, ['optimizer'])}"
        styles[offline] = replace(style, label=label, note="Lighter lines are Q-learning on D*.")
    return list(styles), list(styles.values())


def regression_beside_evaluation(results: Results) -> tuple[list[Arm], list[Style]]:
    """With their twins."""
    real = results.arms("supervised", objective="reg") + pooled_evaluation(results)
    return with_twins(results, real, styles_of(real, by_objective=True))
