"""Every figure and claim that the modules of `topics/` declare, in the order of the page."""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from tdlens.learning.settings import OBJECTIVES
from tdlens.report import declare, topics
from tdlens.report.drawing import plots
from tdlens.report.drawing.figure import Figure, Layout
from tdlens.report.drawing.style import styles_of
from tdlens.report.loading.results import Arm, Results

TOPICS = [found.name for found in pkgutil.iter_modules(topics.__path__, f"{topics.__name__}.")]
for _topic in TOPICS:
    import_module(_topic)

CLAIMS = sorted(
    declare.CLAIMS.values(),
    key=lambda claim: re.sub(r"\d+", lambda digits: digits[0].zfill(9), claim.id),
)
"""By id, with G2 before G10."""

_ORDER = [
    "expert_curve",
    *sorted(name for name in declare.FIGURES if re.match(r"fig\d", name)),
    *("control_early_gain", "control_early_gain_single", "memorisation_error", "control_returns"),
    *("gain_factors", "lasting_gain", "rank_offline", "rank_controls", "rank_measures"),
    *("rank_online", "rank_gridworld", "rank_theory", "rank_remedies", "rank_against_gain"),
]
"""Any other figure follows these."""


def catalogue(results: Results) -> list[Figure]:
    """The expert, the paper's numbered figures, the rest, and those of users' own studies."""
    listed = {name: declare.FIGURES[name] for name in _ORDER if name in declare.FIGURES}
    known = {study for figure in listed.values() for study in figure.studies}
    own = [f for study in results.studies if study not in known for f in of_any_study(study)]
    return [*(listed | declare.FIGURES).values(), *own]


def of_any_study(study: str) -> list[Figure]:
    """Gain, Δ and rank, for whatever arms a study has."""

    def figure(name: str, words: str, drawn: str, draw: Callable[..., Layout]) -> Figure:
        def layout(results: Results, **estimator: str) -> Layout:
            return draw(results.arms(study), **estimator)

        return Figure(f"{study}_{name}", (study,), f"{study}: {words}", drawn, "", layout)

    def scores(results: Results) -> Layout:
        return Layout(plots.score_panels(results, results.arms(study, "online")))

    features = "Measures of the last hidden layer's features on a fixed set of states."
    return [
        *declare.both_estimators(figure("gain", "gain", plots.GAIN_DRAWN, _gains)),
        figure("delta", "Δ", plots.DELTA_DRAWN, plots.delta_maps),
        figure("rank", "rank", features, plots.rank_measures),
        Figure(f"{study}_scores", (study,), f"{study}: scores", plots.SCORES_DRAWN, "", scores),
    ]


def _gains(arms: list[Arm], estimator: str) -> Layout:
    """With remarks on what is missing, and on whether the curves may differ in unit."""
    layout = plots.three_views(arms, estimator)
    remarks, drawn = [], {one.style for one in layout.panels[0].series}
    losses = {
        a["loss"] if a["objective"] in OBJECTIVES else a["objective"] or a["label"] for a in arms
    }
    if len(losses) > 1:
        remarks.append("Gain is a drop in each run's own loss; where those differ, compare shapes.")
    if missing := [style.label for style in styles_of(arms) if style not in drawn]:
        remarks.append(f"No TD gain by this estimator was recorded for: {'; '.join(missing)}.")
    return replace(layout, remark=" ".join(remarks))
