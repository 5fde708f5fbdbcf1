"""The decorators with which a topic declares its figures and claims.

Ids start with G for the gain paper, R for the rank poster and X for this project's hypotheses.
Regions and margins come from the sources' words, not from results.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from tdlens.report.drawing.figure import Figure, Layout
from tdlens.report.stats.effects import Effect
from tdlens.report.stats.verdicts import Claim, Region

SAME_CURVE = 0.05
"""The margin for "mostly overlap": a twentieth of the height of the paper's plots of gain."""
SHAPE = "as a share of own gain at 0"
RELATIVE = "relative difference"

FIGURES: dict[str, Figure] = {}
CLAIMS: dict[str, Claim] = {}


def _add(declared: dict[str, Any], name: str, entry: Figure | Claim) -> None:
    if declared.setdefault(name, entry) is not entry:
        raise ValueError(f"`{name}` is declared twice in `report/topics`.")


def figure(
    name: str,
    studies: tuple[str, ...],
    title: str,
    drawn: str,
    source: str = "",
    both: bool = False,
) -> Callable[[Callable[..., Layout]], Figure]:
    """Makes a figure of a function from `Results` to a `Layout`."""

    def declare(layout: Callable[..., Layout]) -> Figure:
        made = Figure(name, studies, title, drawn, source, layout)
        for one in both_estimators(made) if both else [made]:
            _add(FIGURES, one.name, one)
        return FIGURES[name]

    return declare


def claim(
    id: str, region: Region, figure: Figure, measure: str, grain: float = 0, both: bool = False
) -> Callable[[Callable[..., Effect]], Claim]:
    """Makes a claim of a function from `Results` to an `Effect`, which should lie in `region`.

    The first line of the function's docstring states the claim; `measure` describes the effect.
    """

    def declare(effect: Callable[..., Effect]) -> Claim:
        if not effect.__doc__:
            raise ValueError(f"The function of claim `{id}` needs a docstring that states it.")
        statement = effect.__doc__.strip().splitlines()[0].removesuffix(".")
        step = partial(effect, estimator="step") if both else effect
        _add(CLAIMS, id, Claim(id, statement, measure, region, figure.name, step, grain))
        if both:
            twin = replace(
                CLAIMS[id], id=f"{id}-single", effect=partial(effect, estimator="single")
            )
            twin = replace(twin, measure=f"{measure} (single)", figure=f"{figure.name}_single")
            _add(CLAIMS, twin.id, twin)
        return CLAIMS[id]

    return declare


# Their functions also take an `estimator`: `step`, as in the paper, and then `single`.
gain_figure = partial(figure, both=True)
gain_claim = partial(claim, both=True)


def both_estimators(figure: Figure) -> list[Figure]:
    """The figure as the paper measures it, and its twin under the `single` estimator."""
    layout: Callable[..., Layout] = figure.layout
    twin = Figure(
        f"{figure.name}_single",
        figure.studies,
        f"{figure.title}, one sample at a time",
        f"{figure.drawn} Here the step is a trial on one transition alone, so the other samples, "
        "momentum and weight decay add no noise.",
        figure.source and "The gain paper did not draw this estimator.",
        partial(layout, estimator="single"),
    )
    return [replace(figure, layout=partial(layout, estimator="step")), twin]
