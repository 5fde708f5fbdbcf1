"""The `report` stage: verdicts, tables, figures and the page."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from tdlens.errors import UserError
from tdlens.fanout.machine import cores
from tdlens.params.schema import Params
from tdlens.report import tables
from tdlens.report.catalogue import catalogue, claims_on, own_studies
from tdlens.report.client import Client
from tdlens.report.loading.results import Results
from tdlens.report.page.build import Judged, page
from tdlens.report.pictures import draw, renderer
from tdlens.report.stats.contrasts import differences, hypothesis_claims
from tdlens.report.stats.judging import judge_all
from tdlens.report.stats.learnt import learnt_csv
from tdlens.report.summary import write_summary
from tdlens.report.tables import write_csv
from tdlens.store.layout import WORK

_MOST_WORKERS = 8


def write_report(
    load_params: Callable[[], Params],
    size: str,
    client: Client,
    elsewhere: Path | None = None,
) -> Path:
    """Replace `reports/<size>` and the summary for DVC, or else only the folder `elsewhere`.

    Returns the page's path.
    """
    params, code = load_params(), _code()
    results = Results.load(params, size)
    draft, home = WORK / "report", elsewhere or Path("reports", size)
    folder, homes = draft / "report", {"report": home}
    shutil.rmtree(draft, ignore_errors=True)
    workers = min(params.execution.workers or cores(), _MOST_WORKERS)
    with renderer(workers) as render:  # All else is done while the last pictures are rendered.
        drawn, skipped = draw(catalogue(results, client), results, folder, render)
        judged = _write_tables(folder, params, results, client)
        _copy_clips(folder / "clips", results)
        html = page(params, results, judged, drawn, skipped, home.absolute().parents[1], client)
        (folder / "index.html").write_text(html, encoding="utf-8")
        if not elsewhere:
            write_summary(draft / "summary", results, judged.hypotheses + judged.claims, client)
            homes = {"summary": Path("data", size, "summary")} | homes
    edited = any(path.read_bytes() != text for path, text in code.items())
    if edited or load_params().but(execution=params.execution).written() != params.written():
        raise UserError("Parameters or code were edited during this stage. Run `dvc repro` again.")
    for name, place in homes.items():
        shutil.rmtree(place, ignore_errors=True)
        place.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft / name, place)
    return home / "index.html"


def _code() -> dict[Path, bytes]:
    """The package's modules that this process has loaded."""
    ours = (module for name, module in sys.modules.items() if name.startswith("tdlens."))
    paths = [Path(module.__file__) for module in ours if module.__file__]
    return {path: path.read_bytes() for path in paths}


def _write_tables(folder: Path, params: Params, results: Results, client: Client) -> Judged:
    """Judge everything, and write each CSV that is not a figure's."""
    own, own_by_game = judge_all(hypothesis_claims(params, results), results)
    declared, declared_by_game = judge_all(claims_on(results, client), results)
    verdicts, by_game = own + declared, own_by_game + declared_by_game
    differing = {study: differences(study, results) for study in own_studies(results, client)}
    files = client.tables(results) | {
        "claims.csv": tables.claims_csv(verdicts),
        "claims_by_game.csv": tables.claims_by_game_csv(by_game),
        "expert_scores.csv": tables.expert_scores(results),
        "learnt.csv": learnt_csv(results),
        "diverged.csv": tables.diverged_csv(results),
    }
    files |= {f"{s}/differences.csv": tables.differences_csv(d) for s, d in differing.items()}
    for name, table in files.items():
        write_csv(table, folder / name)
    for study in results.studies:
        arms = [arm for part in results.parts for arm in part.studies[study]]
        write_csv(tables.gain_csv(arms), folder / study / "gain.csv")
    alone = {verdict.claim.id: games for verdict, games in zip(verdicts, by_game, strict=True)}
    return Judged(own, declared, differing, alone)


def _copy_clips(folder: Path, results: Results) -> None:
    folder.mkdir(exist_ok=True)
    for expert in reversed(results.experts.values()):  # Each game's first expert is copied last.
        if "clip.gif" in expert.record.files:
            clip = expert.record.verified("clip.gif", expert.store.path(expert.name, "clip.gif"))
            shutil.copyfile(clip, folder / f"{expert.game}.gif")
