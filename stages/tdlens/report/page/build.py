"""What the page's templates are told."""

import io
import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
from ruamel.yaml import YAML

from tdlens.envs.settings import Emulator
from tdlens.expert.settings import resolve_expert
from tdlens.learning.settings import Learning
from tdlens.params.cautions import unlike_the_expert
from tdlens.report import tables
from tdlens.report.declare import ESTIMATORS
from tdlens.report.drawing.figure import Figure
from tdlens.report.drawing.prepare import PreparedFigure
from tdlens.report.drawing.style import format_number
from tdlens.report.loading.named import MEASURES, USUAL
from tdlens.report.loading.results import Arm, Results
from tdlens.report.page.answers import answers, twin_reading
from tdlens.report.page.glossary import TERMS, terms_in
from tdlens.report.stats.contrasts import Difference
from tdlens.report.stats.judging import ByGame
from tdlens.report.stats.learnt import learning_test
from tdlens.report.stats.verdicts import OUTCOMES, Verdict
from tdlens.rollouts.settings import Recording
from tdlens.runs.settings import Offline, Online

_SOURCES = {
    "G": "The gain paper: Assessing Generalization in TD methods for Deep Reinforcement Learning",
    "I": "Its successor: Bengio et al., Interference and Generalization in Temporal Difference "
    "Learning",
    "R": "The rank poster: Kumar et al., Implicit Under-Parameterization Inhibits Data-Efficient "
    "Deep Reinforcement Learning",
    "X": "This project's own hypotheses",
}
"""By the letter with which their claims' ids start."""
_CHOSEN_BY_STUDIES = {"objective", "optimizer", "lambda", "classes", "withhold", "withhold_by"}
_NOT_IN_THE_PAPER = {"evaluations", "evaluation_episodes", "divergence_loss", "mc_tail", "held_out"}
_NOT_IN_THE_PAPER |= {"evaluate_untrained"}
_PAPER_EXPERT = {"network": "nature", "steps": 50_000_000, "n_step": 3, "lr": 6.25e-5}
_PAPER_EXPERT |= {"update_period": 4, "target_period": 8000, "warmup": 20_000, "replay": 1_000_000}


def _settings(params: Mapping[str, Any], size: str) -> str:
    """The parameters that decided these results; how the work was spread did not."""
    shown = {key: value for key, value in params.items() if key not in ("execution", "sizes")}
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.dump(shown | {"size": size, "sizes": {size: params["sizes"][size]}}, text)
    return text.getvalue()


class Judged(NamedTuple):
    hypotheses: list[Verdict]
    papers: list[Verdict]
    differences: dict[str, list[Difference]]
    by_game: dict[str, ByGame]
    """By each claim's id."""


def _families(verdicts: Sequence[Verdict]) -> list[list[Verdict]]:
    """Each claim as its source measures it, followed by the other ways."""
    return [list(rows) for _, rows in itertools.groupby(verdicts, lambda v: v.claim.family)]


def _source(rows: Sequence[Verdict]) -> str:
    return _SOURCES.get(rows[0].claim.id[0], "Your own claims")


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
    params: Mapping[str, Any],
    results: Results,
    judged: Judged,
    figures: Sequence[PreparedFigure],
    skipped: Sequence[tuple[Figure, str]],
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"figure": format_number, "direction": tables.direction}
    environment.filters |= {"terms_in": terms_in, "twin_reading": twin_reading}
    papers, drawn = _families(judged.papers), {prepared.figure.name for prepared in figures}
    real = [run for study in results.studies for arm in results.arms(study) for run in arm.runs]
    tested = {run.record.key: t.passed for run in real if (t := learning_test(run, results))}
    return environment.get_template("page.html").render(
        size=results.size,
        sized=params["sizes"][results.size],
        runs=len({run.record.key for _, run in results.every_run()}),
        verdicts=judged.hypotheses + judged.papers,
        hypotheses=_families(judged.hypotheses),
        papers=papers,
        answers=answers(papers),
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
        learnt=(sum(tested.values()), len(tested)),
        share_of_updates=results.base["updates"] / Offline().updates,
        figures=[one for one in figures if _main(one.figure.name, drawn) == one.figure.name],
        estimators={
            name: [
                one for one in figures if one.figure.name != name == _main(one.figure.name, drawn)
            ]
            for name in drawn
        },
        drawn=drawn,
        skipped=skipped,
        clips={e.game for e in results.experts.values() if "clip.gif" in e.record.files},
        scores=tables.expert_scores(results).to_dicts(),
        label_errors=tables.label_errors(results).to_dicts(),
        diverged=tables.diverged_csv(results).to_dicts(),
        caution=unlike_the_expert(params, results.size),
        against_paper=against_paper(params, results),
        made_with=made_with(results),
        settings=_settings(params, results.size),
    )


def against_paper(params: Mapping[str, Any], results: Results) -> list[tuple[str, Any, Any]]:
    """Each setting that differs, with its value here and in the paper.

    The settings classes' defaults are the paper's.
    """
    sized = params["sizes"][results.size]
    expert = resolve_expert(params["expert"], sized["expert"]).plain()
    recording = Recording.model_validate(params["rollouts"] | sized["rollouts"]).plain()
    rows = [
        ("games", len(sized["games"]), 24),
        ("seeds", len(sized["seeds"]), 10),
        *((f"expert: {key}", expert[key], value) for key, value in _PAPER_EXPERT.items()),
        *(
            (f"rollouts: {key}", recording[key], value)
            for key, value in Recording().plain().items()
            if key not in _NOT_IN_THE_PAPER
        ),
        *(
            (f"{words}: {key}", results.base[key], value)
            for words, group in (
                ("atari", Emulator),
                ("runs", Learning),
                ("runs", Offline),
                ("online", Online),
            )
            for key, value in group.pick({"clip_rewards": True}).plain().items()
            if key not in _CHOSEN_BY_STUDIES | _NOT_IN_THE_PAPER
        ),
        ("runs: gain_period", results.base["gain_period"], 500),
    ]
    if sized["expert"] is None:
        rows = [row for row in rows if not row[0].startswith(("expert:", "rollouts:"))]
    return [row for row in rows if row[1] not in (row[2], "auto")]


def made_with(results: Results) -> dict[str, Counter[str]]:
    """The device and each library, with how many jobs used each of its values."""
    jobs = [*results.experts.values(), *(run for _, run in results.every_run())]
    used: dict[str, Counter[str]] = {}
    for record in {job.record.key: job.record for job in jobs}.values():
        for name, value in ({"device": record.device} | record.versions).items():
            used.setdefault(name, Counter())[value] += 1
    return used
