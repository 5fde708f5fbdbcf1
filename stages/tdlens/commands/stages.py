"""The stages, which `dvc repro` runs."""

import sys
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from tdlens.params import Params

commands = typer.Typer()
_PANEL = "Stages"
_PARAMS = Path("params.yaml")


def _params(size: str, *studies: str) -> "Params":
    """As the file is now. A stage asks several times, and parsing is slow."""
    state = (_PARAMS.stat().st_mtime_ns, _PARAMS.read_bytes()) if _PARAMS.is_file() else None
    return _parsed(size, studies, (Path.cwd(), state))


@lru_cache(maxsize=1)
def _parsed(size: str, studies: tuple[str, ...], state_of_file: object) -> "Params":
    from tdlens.params import load_params

    return load_params(size=size, study=studies)


@commands.command(rich_help_panel=_PANEL)
def check() -> None:
    """Validate params.yaml, try out plug-ins, and see that the work fits this machine."""
    from tdlens.fanout.machine import require_room
    from tdlens.params import load_params
    from tdlens.params.warnings import warnings_for
    from tdlens.planning import survey
    from tdlens.project import dependencies, stamps

    params = load_params()
    size, warnings = params.size, warnings_for(params)
    if params.hypotheses:
        from tdlens.report.stats.contrasts import check_measures

        check_measures(params)
    if survey.uses_own_code(params):
        from tdlens.project.trial import try_out

        warnings += try_out(params)
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    require_room(survey.absent(params), params.execution)
    # The report depends on the runs' folder, also when no study is switched on. And under
    # --allow-missing, DVC redraws an empty report but would skip a missing one.
    for folder in (Path("data", size, "runs"), Path("reports", size)):
        folder.mkdir(parents=True, exist_ok=True)
    dependencies.write_inputs(params, size)
    stamps.write_imports(params)
    dependencies.track(params)
    (dependencies.FOLDER / "stamp").touch()
    print(f"params.yaml is valid: size {size}")


@commands.command(rich_help_panel=_PANEL)
def stamp() -> None:
    """Write the installed code's checksums, so that DVC sees an upgrade."""
    from tdlens.params import load_params
    from tdlens.project.stamps import write_stamps

    write_stamps(load_params())


@commands.command(rich_help_panel=_PANEL)
def experts(size: str) -> None:
    """Train a Rainbow expert for each game and seed."""
    from tdlens.expert.standing import stored_standings
    from tdlens.fanout.stage import run_stage
    from tdlens.params.games import experts_of
    from tdlens.planning.experts import fitted_atoms, plan, require_finite
    from tdlens.store import layout

    run_stage(lambda: plan(_params(size), size), _params(size).execution)
    require_finite(size)
    for line in fitted_atoms(size):
        print(line)
    for standing in stored_standings(layout.experts(size), experts_of(_params(size), size)):
        print(f"{standing.summary} {standing.warning}".strip())


@commands.command(rich_help_panel=_PANEL)
def rollouts(size: str) -> None:
    """Record D* for each game and seed."""
    from tdlens.fanout.stage import run_stage
    from tdlens.planning.rollouts import plan

    run_stage(lambda: plan(_params(size), size), _params(size).execution)


@commands.command(rich_help_panel=_PANEL)
def runs(size: str, study: str) -> None:
    """Train and probe the runs of a study."""
    from tdlens.fanout.stage import run_stage
    from tdlens.planning.expert_values import check_rollouts
    from tdlens.planning.runs import plan

    params = _params(size, study)
    check_rollouts(params, size, study)
    run_stage(lambda: plan(_params(size, study), size, study), params.execution)


@commands.command(rich_help_panel=_PANEL)
def report(size: str) -> None:
    """Judge the claims, and draw the figures and the page."""
    from tdlens.fanout.stage import work_lock
    from tdlens.papers.client import PAPERS
    from tdlens.report.stage import write_report

    with work_lock():
        page = write_report(lambda: _params(size), size, PAPERS)
    print(f"Report: {page.resolve()}")


@commands.command(hidden=True)
def stage(name: str, size: Annotated[str, typer.Option()], study: str = "") -> None:
    """A stage, as `dvc.yaml` calls it. DVC quotes names for the shell only as options."""
    from tdlens.fanout.server import head_start

    studies = [study] if study else []
    with head_start() if _may_compute(name, Path("data", size, name, study)) else nullcontext():
        from tdlens.project.dependencies import write_inputs

        write_inputs(_params(size, *studies), size)
        if name == "runs":
            runs(size, study)
        else:
            {"experts": experts, "rollouts": rollouts, "report": report}[name](size)


def _may_compute(name: str, output: Path) -> bool:
    """A guess, before anything is read: the output is empty, or older than the parameters."""
    if name == "report" or not _PARAMS.is_file():
        return False
    return not any(output.glob("*")) or output.stat().st_mtime < _PARAMS.stat().st_mtime


@commands.command("imports", hidden=True)
def note_imports() -> None:
    """Write the digests of what plug-ins import, so that DVC sees an edit or an upgrade."""
    from tdlens.params import load_params
    from tdlens.project.stamps import write_imports

    write_imports(load_params())
