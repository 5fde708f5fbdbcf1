"""Every figure and claim that the modules of `topics/` declare, in the order of the page."""

import pkgutil
import re
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module

from tdlens.learning.settings import OBJECTIVES
from tdlens.report import declare, topics
from tdlens.report.drawing import plots, progress
from tdlens.report.drawing.figure import Figure, Layout, Panel
from tdlens.report.drawing.style import Style, told_apart
from tdlens.report.loading.results import Arm, Results
from tdlens.report.stats.verdicts import Claim

TOPICS = [found.name for found in pkgutil.iter_modules(topics.__path__, f"{topics.__name__}.")]
for _topic in TOPICS:
    import_module(_topic)

CLAIMS = sorted(
    declare.CLAIMS.values(),
    key=lambda claim: re.sub(r"\d+", lambda digits: digits[0].zfill(9), claim.family),
)
"""By id, with G2 before G10."""

_ORDER = [
    "expert_curve",
    "main_finding",
    "learning",
    *sorted(name for name in declare.FIGURES if re.match(r"fig\d", name)),
    *(name for name in declare.FIGURES if name.startswith(("narrow_peak", "control_early_gain"))),
    *("memorisation_error", "control_returns", "same_output_reach", "gain_factors", "lasting_gain"),
    *("interference", "interference_against_gap", "churn", "capacity"),
    *("rank_offline", "rank_controls", "rank_measures"),
    *("rank_online", "rank_gridworld", "rank_theory", "rank_remedies", "rank_against_gain"),
]
"""Any other figure follows these."""
_PAPERS_STUDIES = {study for name in _ORDER for study in declare.FIGURES[name].studies}


def catalogue(results: Results) -> list[Figure]:
    """Those of users' own studies, then the expert, the paper's numbered figures and the rest."""
    figures = [*({name: declare.FIGURES[name] for name in _ORDER} | declare.FIGURES).values()]
    if not _PAPERS_STUDIES & results.studies.keys():
        figures = [f for f in figures if _PAPERS_STUDIES.isdisjoint(f.studies)]
    return [*(figure for study in own_studies(results) for figure in of_any_study(study)), *figures]


def papers_claims(results: Results) -> list[Claim]:
    """The claims of `topics/`. Without the papers' studies, only those on a study that is on."""
    if _PAPERS_STUDIES & results.studies.keys():
        return CLAIMS
    return [c for c in CLAIMS if results.studies.keys() & declare.FIGURES[c.figure].studies]


def own_studies(results: Results) -> list[str]:
    """The study `twins` is drawn beside the arms that it shuffles."""
    return [
        study
        for study in results.studies
        if study not in _PAPERS_STUDIES and (study != "twins" or results.arms(study))
    ]


def of_any_study(study: str) -> list[Figure]:
    """Every measure, for whatever arms a study has."""

    def figure(name: str, words: str, drawn: str, draw: Callable[..., Layout]) -> Figure:
        def layout(results: Results, **estimator: str) -> Layout:
            arms, styles = told_apart(results, results.studies[study])
            return draw(arms, styles=styles, **estimator)

        return Figure(f"{study}_{name}", (study,), f"{study}: {words}", drawn, "", layout)

    def alone(panel: Callable[..., Panel]) -> Callable[..., Layout]:
        return lambda arms, styles: Layout([panel(arms, styles)])

    def scores(results: Results) -> Layout:
        return Layout(plots.score_panels(results, *told_apart(results, results.studies[study])))

    features = "Measures of the last hidden layer's features on a fixed set of states."
    reach = "How far a step on one transition moves the same output in other states."
    return [
        figure("learning", "learning", progress.LEARNING_DRAWN, progress.learning),
        Figure(f"{study}_scores", (study,), f"{study}: scores", plots.SCORES_DRAWN, "", scores),
        *declare.each_estimator(figure("gain", "gain", plots.GAIN_DRAWN, _gains)),
        figure("reach", "reach", reach, alone(plots.reach_panel)),
        figure("delta", "Δ", plots.DELTA_DRAWN, plots.delta_maps),
        figure("rank", "rank", features, plots.rank_measures),
        figure("interference", "interference", progress.INTERFERENCE_DRAWN, progress.interference),
        figure("churn", "churn", progress.CHURN_DRAWN, alone(progress.churn)),
        figure("capacity", "capacity", progress.CAPACITY_DRAWN, progress.capacity),
    ]


def _gains(arms: list[Arm], styles: list[Style], estimator: str) -> Layout:
    """With remarks on what is missing, and on whether the curves may differ in unit."""
    layout = plots.three_views(arms, estimator, styles=styles)
    remarks, drawn = [], {one.style for one in layout.panels[0].series}
    losses = {
        a["loss"] if a["objective"] in OBJECTIVES else a["objective"] or a["label"] for a in arms
    }
    if len(losses) > 1:
        remarks.append("Gain is a drop in each run's own loss; where those differ, compare shapes.")
    if missing := [style.label for style in styles if style not in drawn]:
        remarks.append(f"No TD gain by this estimator was recorded for: {'; '.join(missing)}.")
    return replace(layout, remark=" ".join(remarks))
