"""The `report` stage: verdicts, tables, figures and the page."""

import shutil
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

from tdlens.errors import UserError
from tdlens.fanout.machine import cores
from tdlens.fanout.pool import forkserver
from tdlens.keys.code import Source, digest
from tdlens.params.schema import Params
from tdlens.report import tables
from tdlens.report.catalogue import TOPICS, catalogue, own_studies, papers_claims
from tdlens.report.drawing.figure import Figure
from tdlens.report.drawing.prepare import PreparedFigure, prepare
from tdlens.report.drawing.render import render
from tdlens.report.loading.results import Results, Untestable
from tdlens.report.page.build import Judged, page
from tdlens.report.stats.contrasts import differences, hypothesis_claims
from tdlens.report.stats.judging import judge_all
from tdlens.report.stats.learnt import learnt_csv
from tdlens.report.summary import write_summary
from tdlens.report.tables import write_csv
from tdlens.store.layout import WORK

_MOST_WORKERS = 8
_MOST_WAITING = 24
"""Pictures whose numbers are held until a worker has rendered them."""


def write_report(
    load_params: Callable[[], Params], size: str, elsewhere: Path | None = None
) -> Path:
    """Replace `reports/<size>` and the summary for DVC, or else only the folder `elsewhere`.

    Returns the page's path.
    """
    params, code = load_params(), _code()
    results = Results.load(params, size)
    draft = WORK / "report"
    shutil.rmtree(draft, ignore_errors=True)
    workers = min(params.execution.workers or cores(), _MOST_WORKERS)
    drawn, skipped = draw(catalogue(results), results, draft / "report", workers)
    own, own_by_game = judge_all(hypothesis_claims(params, results), results)
    papers, papers_by_game = judge_all(papers_claims(results), results)
    verdicts, by_game = own + papers, own_by_game + papers_by_game
    differing = {study: differences(study, results) for study in own_studies(results)}
    files = {
        "claims.csv": tables.claims_csv(verdicts),
        "claims_by_game.csv": tables.claims_by_game_csv(by_game),
        "expert_scores.csv": tables.expert_scores(results),
        "learnt.csv": learnt_csv(results),
        "diverged.csv": tables.diverged_csv(results),
        "memorisation/final_errors.csv": tables.label_errors(results),
    }
    files |= {f"{s}/differences.csv": tables.differences_csv(d) for s, d in differing.items()}
    for name, table in files.items():
        write_csv(table, draft / "report" / name)
    for study in results.studies:
        arms = [arm for part in results.parts for arm in part.studies[study]]
        write_csv(tables.gain_csv(arms), draft / "report" / study / "gain.csv")
    (clips := draft / "report" / "clips").mkdir(exist_ok=True)
    for expert in reversed(results.experts.values()):  # Each game's first expert is copied last.
        if "clip.gif" in expert.record.files:
            clip = expert.record.verified("clip.gif", expert.store.path(expert.name, "clip.gif"))
            shutil.copyfile(clip, clips / f"{expert.game}.gif")
    alone = {verdict.claim.id: games for verdict, games in zip(verdicts, by_game, strict=True)}
    homes = {"report": elsewhere or Path("reports", size)}
    root = homes["report"].absolute().parents[1]
    html = page(params, results, Judged(own, papers, differing, alone), drawn, skipped, root)
    (draft / "report" / "index.html").write_text(html, encoding="utf-8")
    if not elsewhere:
        write_summary(draft / "summary", results, verdicts, own_studies(results))
        homes = {"summary": Path("data", size, "summary")} | homes
    if (
        load_params().but(execution=params.execution).written() != params.written()
        or _code() != code
    ):
        raise UserError("Parameters or code were edited during this stage. Run `dvc repro` again.")
    for name, home in homes.items():
        shutil.rmtree(home, ignore_errors=True)
        home.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft / name, home)
    return homes["report"] / "index.html"


def _code() -> str:
    return digest(Source().imported(__name__, *TOPICS))


def draw(
    figures: Iterable[Figure], results: Results, folder: Path, workers: int, by_study: bool = True
) -> tuple[list[PreparedFigure], list[tuple[Figure, str]]]:
    """Write each figure's PNG, PDF and CSV. Returns those drawn, and why the others were not."""
    drawn, skipped = [], []
    rendering: deque[Future[None]] = deque()
    context = forkserver("tdlens.commands", render.__module__)
    with ProcessPoolExecutor(workers, context) as pool:
        for figure in figures:
            try:
                prepared = prepare(figure, results)
            except Untestable as reason:
                skipped.append((figure, str(reason)))
                continue
            home = folder / prepared.study if by_study else folder
            write_csv(prepared.table, home / f"{figure.name}.csv")
            for picture in prepared.pictures:
                if len(rendering) == _MOST_WAITING:
                    rendering.popleft().result()
                rendering.append(
                    pool.submit(render, replace(picture, path=home / picture.path.name))
                )
            drawn.append(prepared.without_numbers())
        for picture_done in rendering:
            picture_done.result()
    return drawn, skipped
