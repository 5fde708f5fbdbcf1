"""What the page's templates are told."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jinja2
from markupsafe import Markup, escape

from tdlens.expert.standing import standings
from tdlens.params.cautions import unlike_the_expert
from tdlens.params.schema import Params
from tdlens.report import tables
from tdlens.report.declare import ESTIMATORS
from tdlens.report.drawing.figure import Figure
from tdlens.report.drawing.prepare import PreparedFigure
from tdlens.report.drawing.style import format_number
from tdlens.report.loading.named import MEASURES, USUAL
from tdlens.report.loading.results import Arm, Results
from tdlens.report.page import answers, provenance, scope
from tdlens.report.page.glossary import TERMS, terms_in
from tdlens.report.page.next_steps import next_steps
from tdlens.report.stats.contrasts import Difference
from tdlens.report.stats.judging import ByGame
from tdlens.report.stats.verdicts import OUTCOMES, Verdict


class Source(NamedTuple):
    name: str
    title: str = ""
    address: str = ""


SOURCES = {
    "G": Source(
        "The gain paper",
        "Assessing Generalization in TD methods for Deep Reinforcement Learning",
        "https://openreview.net/forum?id=Hyl8yANFDB",
    ),
    "I": Source(
        "Its successor",
        "Bengio et al., Interference and Generalization in Temporal Difference Learning",
        "https://arxiv.org/abs/2003.06350",
    ),
    "R": Source(
        "The rank poster",
        "Kumar et al., Implicit Under-Parameterization Inhibits Data-Efficient Deep Reinforcement "
        "Learning",
        "https://arxiv.org/abs/2010.14498",
    ),
    "X": Source("This project's own hypotheses"),
}
"""By the letter with which their claims' ids start."""


class Judged(NamedTuple):
    hypotheses: list[Verdict]
    papers: list[Verdict]
    differences: dict[str, list[Difference]]
    by_game: dict[str, ByGame]
    """By each claim's id."""


def _families(verdicts: Sequence[Verdict]) -> list[list[Verdict]]:
    """Each claim as its source measures it, followed by the other ways."""
    return [list(rows) for _, rows in itertools.groupby(verdicts, lambda v: v.claim.family)]


def _source(rows: Sequence[Verdict]) -> Source:
    return SOURCES.get(rows[0].claim.id[0], Source("Your own claims"))


def _anchor(judged: Judged, verdict: Verdict) -> str:
    """Of its claim's entry. A user may name a hypothesis like a figure or a section."""
    if any(verdict is hypothesis for hypothesis in judged.hypotheses):
        return f"hypothesis:{verdict.claim.id}"
    return verdict.claim.family


def _with_code(text: str) -> Markup:
    return Markup(re.sub("`(.+?)`", r"<code>\1</code>", str(escape(text))))


def _by_measure(found: Sequence[Difference]) -> dict[str, dict[Arm, Verdict]]:
    return {
        name: {one.arm: one.verdict for one in found if one.measure == name}
        for name in USUAL
        if any(one.measure == name for one in found)
    }


def _main(name: str, drawn: set[str]) -> str:
    """The figure that this one repeats under another estimator; or else itself."""
    stems = (name.removesuffix(way.figure) for way in ESTIMATORS)
    return next((stem for stem in stems if stem != name and stem in drawn), name)


def page(
    params: Params,
    results: Results,
    judged: Judged,
    figures: Sequence[PreparedFigure],
    skipped: Sequence[tuple[Figure, str]],
    root: Path,
) -> str:
    """`root` is the project's folder."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "anchor": partial(_anchor, judged),
        "basis": partial(answers.basis, results),
        "direction": tables.direction,
        "figure": format_number,
        "listed": answers.listed,
        "terms_in": terms_in,
        "twin_reading": answers.twin_reading,
        "with_code": _with_code,
    }
    papers, drawn = _families(judged.papers), {prepared.figure.name for prepared in figures}
    experts, lengths = results.experts, scope.lengths(results)
    return environment.get_template("page.html").render(
        size=results.size,
        sized=params.sizes[results.size],
        studies=[*results.studies],
        games=results.games,
        census=scope.census(results),
        lengths=lengths,
        finding=answers.finding(papers, results),
        next_steps=next_steps(params, results.size, bool(papers), lengths, root),
        verdicts=judged.hypotheses + judged.papers,
        hypotheses=[[verdict] for verdict in judged.hypotheses],
        papers=papers,
        answers=answers.answers(papers),
        links=SOURCES,
        sources={
            source: [rows for rows in papers if _source(rows) == source]
            for source in map(_source, papers)
        },
        terms=TERMS,
        differences={
            study: (found[0].first, [*dict.fromkeys(one.arm for one in found)], _by_measure(found))
            for study, found in judged.differences.items()
            if found
        },
        measures=MEASURES,
        by_game=judged.by_game,
        outcomes=OUTCOMES,
        tally=Counter(rows[0].outcome for rows in papers),
        figures=[one for one in figures if _main(one.figure.name, drawn) == one.figure.name],
        estimators={
            name: [
                one for one in figures if one.figure.name != name == _main(one.figure.name, drawn)
            ]
            for name in drawn
        },
        drawn=drawn,
        skipped=skipped,
        clips={e.game for e in experts.values() if "clip.gif" in e.record.files},
        standings=standings((name, e.game, e.trace("scores")) for name, e in experts.items()),
        label_errors=tables.label_errors(results).to_dicts(),
        diverged=tables.diverged_csv(results).to_dicts(),
        caution=unlike_the_expert(params, results.size),
        against_paper=scope.against_paper(params, results),
        commits=provenance.commits(),
        made_with=provenance.made_with(results),
        settings=provenance.settings(params, results.size),
    )
