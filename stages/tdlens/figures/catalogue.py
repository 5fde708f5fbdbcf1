"""Every figure of a report, in the order of the page."""

from dataclasses import replace
from functools import partial

from tdlens.analysis.results import Arm, Results
from tdlens.figures import delta, factors, gain, geometry, rank, returns
from tdlens.figures.spec import Figure, Layout, Panel
from tdlens.figures.style import looks
from tdlens.learning.settings import OBJECTIVES

_BUILT_IN = [
    figure
    for family in (gain, delta, returns, geometry, factors, rank)
    for figure in family.FIGURES
]
_KNOWN = {study for figure in _BUILT_IN for study in figure.studies}


def catalogue(results: Results) -> list[Figure]:
    """The expert, the paper's numbered figures, the rest, and those of users' own studies."""
    numbered = sorted((f for f in _BUILT_IN if f.name.startswith("fig")), key=lambda f: f.name)
    others = [figure for figure in _BUILT_IN if figure not in numbered]
    own = [f for study in results.studies if study not in _KNOWN for f in of_any_study(study)]
    return [returns.EXPERT, *numbered, *others, *own]


def of_any_study(study: str) -> list[Figure]:
    """Gain, Δ and rank, for whatever arms a study has."""

    def gains(results: Results, estimator: str) -> Layout:
        arms = results.arms(study)
        layout = gain.three_views(arms, estimator)
        return replace(layout, remark=_gain_remarks(arms, layout.panels[0]))

    def deltas(results: Results) -> Layout:
        return delta.delta_maps(results.arms(study), looks(results.arms(study)))

    def ranks(results: Results) -> Layout:
        return rank.every_measure(results.arms(study))

    def scores(results: Results) -> Layout:
        return Layout(returns.score_panels(results, results.arms(study, "online")))

    figure = partial(Figure, studies=(study,), source="")
    return [
        *gain.both_estimators(f"{study}_gain", (study,), f"{study}: gain", gain.VIEWS, "", gains),
        figure(f"{study}_delta", title=f"{study}: Δ", drawn=delta.DRAWN, layout=deltas),
        figure(
            f"{study}_rank",
            title=f"{study}: rank",
            drawn="Measures of the last hidden layer's features on a fixed set of states.",
            layout=ranks,
        ),
        figure(f"{study}_scores", title=f"{study}: scores", drawn=returns.DRAWN, layout=scores),
    ]


def _gain_remarks(arms: list[Arm], panel: Panel) -> str:
    """What is missing from a user's gain figure, and whether its curves may differ in unit."""
    remarks, drawn = [], {one.look for one in panel.series}
    losses = {
        a["loss"] if a["objective"] in OBJECTIVES else a["objective"] or a["label"] for a in arms
    }
    if len(losses) > 1:
        remarks.append("Gain is a drop in each run's own loss; where those differ, compare shapes.")
    if missing := [look.label for look in looks(arms) if look not in drawn]:
        remarks.append(f"No TD gain by this estimator was recorded for: {'; '.join(missing)}.")
    return " ".join(remarks)
