"""The report's page: one file beside its pictures, which needs no network."""

import io
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2
from ruamel.yaml import YAML

from tdlens.analysis import tables
from tdlens.analysis.judge import Verdict
from tdlens.analysis.provenance import against_paper, made_with
from tdlens.analysis.results import Results
from tdlens.figures.sheet import Sheet
from tdlens.figures.spec import Figure
from tdlens.figures.style import spelt
from tdlens.params.cautions import unlike_the_expert


def _settings(params: Mapping[str, Any], size: str) -> str:
    """The parameters that decided these results; how the work was spread did not."""
    shown = {key: value for key, value in params.items() if key not in ("execution", "sizes")}
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.dump(shown | {"size": size, "sizes": {size: params["sizes"][size]}}, text)
    return text.getvalue()


def page(
    params: Mapping[str, Any],
    results: Results,
    verdicts: Sequence[Verdict],
    by_game: bool,
    sheets: Sequence[Sheet],
    skipped: Sequence[tuple[Figure, str]],
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tdlens", "figures"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["figure"] = spelt
    return environment.get_template("page.html").render(
        size=results.size,
        sized=params["sizes"][results.size],
        runs=len({run.record.key for _, run in results.every_run()}),
        verdicts=verdicts,
        by_game=by_game,
        tally=Counter(verdict.verdict for verdict in verdicts),
        sheets=sheets,
        drawn={sheet.figure.name for sheet in sheets},
        skipped=skipped,
        clips=[game for game, e in results.experts.items() if "clip.gif" in e.record.files],
        scores=tables.expert_scores(results).to_dicts(),
        label_errors=tables.label_errors(results).to_dicts(),
        diverged=tables.diverged_csv(results).to_dicts(),
        caution=unlike_the_expert(params, results.size),
        against_paper=against_paper(params, results),
        made_with=made_with(results),
        settings=_settings(params, results.size),
    )
