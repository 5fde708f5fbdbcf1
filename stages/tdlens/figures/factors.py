"""Why gain has its shape, and how long it lasts. Neither source draws these."""

import polars as pl

from tdlens.analysis import measures as m
from tdlens.analysis.arms import pooled_evaluation
from tdlens.analysis.results import Results, Stored
from tdlens.figures.gain import NEAR, OFFSET
from tdlens.figures.spec import Figure, Layout, Panel, curves, number, xy

_STUDIES = {"supervised": "fixed targets", "evaluation": "policy evaluation", "td_lambda": "TD(λ)"}
_ALL = pl.lit(True)


def _factors(results: Results) -> Layout:
    studies = [study for study in _STUDIES if study in results.studies]
    panels = []
    for factor, name in (("movement", "Reach"), ("error_product", "Error correlation")):

        def measure(run: Stored, factor: str = factor) -> pl.DataFrame:
            return xy(m.factors(run).filter(factor=factor), "offset", "value")

        for study in studies:
            arms = pooled_evaluation(results) if study == "evaluation" else results.arms(study)
            words, series = _STUDIES[study], curves(arms, measure)
            summary = (f"In {study}, near {name.lower()}", NEAR)
            unit = f"{name.lower()} (1 at k = 0)"
            panels.append(Panel(f"{name}: {words}", OFFSET, unit, series, summary=summary))
    return Layout(panels, columns=len(studies))


def _lasting(results: Results) -> Layout:
    arms = pooled_evaluation(results) or results.arms("supervised")

    def step_norm(run: Stored) -> float:
        return m.mean_of(run.trace("step_size"), "norm")

    lag, unit = results.base["lasting_lag"], "TD gain (drop in loss)"
    views = (
        ("Gain across the update", unit, lambda run: m.gain(run, "step", "self")),
        (f"Gain {lag} updates later", unit, m.lasting_gain),
        ("Size of the step", "L2 norm of the change in weights", step_norm),
    )
    return Layout(
        [
            Panel(title, x, "", curves(arms, number(measure)), "dots", summary=(title, _ALL))
            for title, x, measure in views
        ]
    )


FIGURES = [
    Figure(
        "gain_factors",
        ("evaluation", "supervised", "td_lambda"),
        "The two factors of gain",
        "Reach is how far a step on one transition moves the prediction k steps away. Error "
        "correlation is how alike their errors are. To first order, a step's gain in the run's "
        "own loss is their product, so a narrow peak can come from either.",
        "The gain paper reads a narrow peak as short reach, and measures neither factor.",
        _factors,
    ),
    Figure(
        "lasting_gain",
        ("evaluation", "supervised"),
        "Gain at once, and later",
        "A minibatch's gain across its own update, the same loss some updates later with the "
        "targets held, and the size of the step. The later score leaves out minibatches that a "
        "target refresh or a reset overtook.",
        "The gain paper looks at one update only, and there RMSProp gains more than Adam.",
        _lasting,
    ),
]
