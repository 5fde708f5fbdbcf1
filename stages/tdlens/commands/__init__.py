"""The subcommands of `tdlens`. Each imports only what it needs, so most start without torch."""

import json
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import asdict
from importlib.metadata import distributions
from pathlib import Path
from typing import Annotated, Any

import psutil
import typer

from tdlens.envs.settings import FrameKind
from tdlens.errors import UserError
from tdlens.fanout.environment import WORKER_ENVIRONMENT
from tdlens.fanout.job import Plan
from tdlens.fanout.machine import amount, require_room
from tdlens.fanout.settings import Execution
from tdlens.params import load_params
from tdlens.params.warnings import warnings_for

app = typer.Typer(
    help="What a TD update does to a deep network. `dvc repro` runs the stages for you.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)

_STAGES = "Stages"
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


@app.callback()
def _require_pipeline(context: typer.Context) -> None:
    light = any(distributions(name="tdlens-light")) and not any(distributions(name="tdlens"))
    if light and context.invoked_subcommand not in ("plot", "compare"):
        raise UserError(
            f"`tdlens {context.invoked_subcommand}` belongs to the pipeline, and this is the light "
            "install. Uninstall `tdlens-light`, and install the repository itself."
        )


@app.command()
def init(folder: Path) -> None:
    """Start a project in a new folder."""
    from tdlens.project.scaffold import create_project

    create_project(folder)
    print(f"Created {folder}. Run `dvc repro` there.")


@app.command()
def plan(as_json: AsJson = False) -> None:
    """Say what `dvc repro` would compute and reuse, with its time, memory and disk."""
    from tdlens.project import forecast

    params = load_params()
    lines = forecast.forecast(params)
    if as_json:
        print(json.dumps([asdict(line) for line in [*lines, forecast.total(lines)]], indent=1))
    else:
        print(f"Size {params['size']}, on this machine:\n{forecast.table(lines)}")


@app.command()
def verify() -> None:
    """Check every stored file against its checksum."""
    from tdlens.project import upkeep

    load_params()
    sound, absent, problems = upkeep.verify()
    summary = f"{sound:,} files are sound" + f", and {absent:,} were not pulled" * bool(absent)
    if problems:
        raise UserError("\n".join([f"{summary}, but not these:", *problems]))
    print(f"{summary}.")


@app.command()
def clean(yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False) -> None:
    """Empty the work folder, after saying what it holds. Stages' outputs stay."""
    from tdlens.fanout.stage import no_experiments, work_lock
    from tdlens.project import upkeep

    load_params()
    with work_lock(), no_experiments():
        if not (parts := upkeep.leftovers()):
            print("The work folder is empty.")
            return
        for path, size, what in parts:
            print(f"{amount(size):>9}  {path}: {what}")
        if yes or typer.confirm("Remove these?", abort=True):
            upkeep.remove([path for path, _, _ in parts])
            print(f"Freed {amount(sum(size for _, size, _ in parts))}.")


@app.command()
def vouch(
    corrects: Annotated[
        str, typer.Option(metavar="WHY", help="The edit does change results, for this reason.")
    ] = "",
    kind: Annotated[
        list[str] | None,
        typer.Option(help="A kind of job that it corrects, beyond those that the check finds."),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY[=VALUE]", help="It corrects only the jobs with this setting."),
    ] = None,
) -> None:
    """Say that your edit to tdlens's code changes no result, so that nothing is recomputed."""
    from tdlens.project.vouch import vouch

    print(*vouch(corrects, kind or (), only or ()), sep="\n")


@app.command()
def import_minari(
    dataset: Annotated[str, typer.Argument(help="A dataset's folder, or its local Minari id.")],
    game: Annotated[str, typer.Argument(help="The name that params.yaml will give it.")],
    observations: Annotated[FrameKind, typer.Option(help="How to read them.")] = "auto",
) -> None:
    """Import a Minari dataset as D*."""
    from tdlens.fanout.stage import work_lock
    from tdlens.rollouts import minari

    load_params()
    with work_lock():
        found = minari.import_minari(dataset, game, observations).results
    for caution in found["cautions"]:
        print(f"warning: {game}: {caution}", file=sys.stderr)
    print(
        f"Imported {found['steps']:,} steps in {found['episodes']:,} episodes, of which "
        f"{found['terminated']:,} terminate.\nIn params.yaml, add `{game}: {{imported: true}}` "
        f"to `own_games`, and {game} to a size's `games`."
    )


@app.command()
def plot(
    runs: Annotated[list[Path], typer.Argument(help="Runs' folders, or folders that hold them.")],
    out: Annotated[Path, typer.Option(help="Where the figures go.")] = Path("plots"),
) -> None:
    """Draw gain, Δ and rank from traces, such as those of a `tdlens.Lens`."""
    from tdlens.report.plot import plot_runs

    print(*plot_runs(runs, out), sep="\n")


@app.command()
def compare(
    first: Annotated[str, typer.Argument(help="An arm's label or name, or a folder of runs.")],
    second: Annotated[str, typer.Argument(help="The same; it is taken from the first.")],
    measure: Annotated[str, typer.Option(help="Such as srank. Without it, the usual ones.")] = "",
    as_json: AsJson = False,
) -> None:
    """Give the difference between two arms, seed by seed, with its interval."""
    from tdlens.report.compare import comparisons

    found = comparisons(first, second, [measure] if measure else [])
    if as_json:
        print(json.dumps(found[0] if measure else found, indent=1))
    else:
        print(f"{first} minus {second}, with 95% intervals:", *found, sep="\n")


@app.command()
def figure(
    name: Annotated[str, typer.Argument(help="The name of its file in the report.")],
    out: Annotated[Path | None, typer.Option(help="A .pdf or .svg file.")] = None,
    width: Annotated[float, typer.Option(min=1.5, max=40, help="In inches.")] = 3.25,
    panels: Annotated[str, typer.Option(help="Only the panels with these letters.")] = "",
    runs: Annotated[
        list[Path] | None, typer.Option(help="Draw this folder's runs instead.")
    ] = None,
) -> None:
    """Redraw a figure for a paper: a vector file, without title or footer."""
    from tdlens.report import plot

    out = out or Path(f"{Path(name).stem}.pdf")
    footer = plot.redraw(name, out, width, panels, runs or ())
    print(f"{out}\nFor its caption: {footer}")


Published = Annotated[Path, typer.Option(help="Where published results are kept.")]


@app.command()
def publish(
    size: str,
    most: Annotated[int | None, typer.Option(min=0, help="Stop after so many replicates.")] = None,
    folder: Published = Path("published"),
) -> None:
    """Run a size one game and seed at a time, and commit each one's traces to git."""
    from tdlens.published import publishing

    for line in publishing.publish(size, folder, most):
        print(line, flush=True)


@app.command()
def redraw(
    sizes: Annotated[list[str] | None, typer.Argument(help="Only these sizes.")] = None,
    folder: Published = Path("published"),
) -> None:
    """Draw each published size's report again, from its traces. Nothing is trained."""
    from tdlens.published import publishing

    for line in publishing.redraw(sizes or [], folder):
        print(line, flush=True)


@app.command()
def bench(
    cases: Annotated[list[str] | None, typer.Argument(help="Only these cases.")] = None,
    rounds: Annotated[int, typer.Option(min=1, help="Turns that each side takes.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Time tdlens and its peers by turns, and print the ratios."""
    from tdlens.bench.suite import compare

    ratios = {}
    for outcome in compare(cases or [], rounds):
        print(outcome, file=sys.stderr if as_json else sys.stdout, flush=True)
        ratios[outcome.name] = round(outcome.ratio, 3)
    if as_json:
        print(json.dumps(ratios))


@app.command(rich_help_panel=_STAGES)
def check() -> None:
    """Validate params.yaml, try out plug-ins, and see that the work fits this machine."""
    from tdlens.project import imports, inputs, survey, wiring

    params = load_params()
    size, warnings = params["size"], warnings_for(params)
    if params.get("hypotheses"):
        from tdlens.report.stats.contrasts import check_measures

        check_measures(params)
    if survey.uses_own_code(params):
        from tdlens.project.trial import try_out

        warnings += try_out(params)
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    require_room(survey.absent(params), Execution.model_validate(params["execution"]))
    # The report depends on the runs' folder, also when no study is switched on. And under
    # --allow-missing, DVC redraws an empty report but would skip a missing one.
    for folder in (Path("data", size, "runs"), Path("reports", size)):
        folder.mkdir(parents=True, exist_ok=True)
    inputs.write_inputs(params, size)
    imports.write_imports(params)
    wiring.track(params)
    (inputs.FOLDER / "stamp").touch()
    print(f"params.yaml is valid: size {size}")


@app.command(rich_help_panel=_STAGES)
def stamp() -> None:
    """Write the installed code's checksums, so that DVC sees an upgrade."""
    from tdlens.project.imports import imported
    from tdlens.project.scaffold import write_stamps
    from tdlens.project.wiring import tie_check_to_stamps

    write_stamps(imported(load_params()))
    tie_check_to_stamps()


def _fan_out(planner: Callable[..., Plan], size: str, *study: Any) -> None:
    from tdlens.fanout.stage import run_stage

    execution = Execution.model_validate(load_params(size=size, study=study)["execution"])
    run_stage(lambda: planner(load_params(size=size, study=study), size, *study), execution)


@app.command(rich_help_panel=_STAGES)
def experts(size: str) -> None:
    """Train a Rainbow expert for each game and seed."""
    from tdlens.expert.standing import stored_standings
    from tdlens.project import survey

    _fan_out(survey.experts.plan, size)
    survey.experts.require_finite(size)
    for line in survey.experts.fitted_atoms(size):
        print(line)
    for standing in stored_standings(load_params(size=size), size):
        print(f"{standing.summary} {standing.warning}".strip())


@app.command(rich_help_panel=_STAGES)
def rollouts(size: str) -> None:
    """Record D* for each game and seed."""
    from tdlens.project import survey

    _fan_out(survey.rollouts.plan, size)


@app.command(rich_help_panel=_STAGES)
def runs(size: str, study: str) -> None:
    """Train and probe the runs of a study."""
    from tdlens.project import survey
    from tdlens.runs.expert_values import check_rollouts

    check_rollouts(load_params(size=size, study=[study]), size, study)
    _fan_out(survey.runs.plan, size, study)


@app.command(rich_help_panel=_STAGES)
def report(size: str) -> None:
    """Judge the claims, and draw the figures and the page."""
    from tdlens.fanout.stage import work_lock
    from tdlens.report.stage import write_report

    with work_lock():
        print(f"Report: {write_report(lambda: load_params(size=size), size).resolve()}")


@app.command(hidden=True)
def stage(name: str, size: Annotated[str, typer.Option()], study: str = "") -> None:
    """A stage, as `dvc.yaml` calls it. DVC quotes names for the shell only as options."""
    from tdlens.project import inputs

    inputs.write_inputs(load_params(size=size), size)
    stages = {"experts": experts, "rollouts": rollouts, "report": report}
    (stages | {"runs": lambda size: runs(size, study)})[name](size)


@app.command("imports", hidden=True)
def note_imports() -> None:
    """Write the digests of what plug-ins import, so that DVC sees an edit or an upgrade."""
    from tdlens.project.imports import write_imports

    write_imports(load_params())


def _end_with_dvc() -> None:
    """DVC does not pass SIGTERM on to its stage, so watch for its end."""
    # DVC is the parent, or the parent of a shell.
    ancestors = psutil.Process().parents()[:2]
    dvc = next((p for p in ancestors if any(Path(w).name == "dvc" for w in p.cmdline())), None)
    while dvc:
        try:
            if not dvc.is_running() or dvc.status() == psutil.STATUS_ZOMBIE:
                break
        except psutil.NoSuchProcess:
            break
        time.sleep(0.5)
    if dvc:
        os.kill(os.getpid(), signal.SIGTERM)


def run() -> None:
    os.environ.update(WORKER_ENVIRONMENT)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if "DVC_STAGE" in os.environ:
        threading.Thread(target=_end_with_dvc, daemon=True).start()
    try:
        app(prog_name="tdlens")
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
