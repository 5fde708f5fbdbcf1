"""Commands that start a project, and look after it."""

import json
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from tdlens.commands.options import AsJson
from tdlens.envs import FrameKind
from tdlens.errors import UserError

commands = typer.Typer()


@commands.command()
def init(folder: Path) -> None:
    """Start a project in a new folder."""
    from tdlens.project.scaffold import create_project

    create_project(folder)
    print(f"Created {folder}. Run `dvc repro` there.")


@commands.command()
def plan(as_json: AsJson = False) -> None:
    """Say what `dvc repro` would compute and reuse, with its time, memory and disk."""
    from tdlens.params import load_params
    from tdlens.project import forecast

    params = load_params()
    lines = forecast.forecast(params)
    if as_json:
        print(json.dumps([asdict(line) for line in [*lines, forecast.total(lines)]], indent=1))
    else:
        print(f"Size {params.size}, on this machine:\n{forecast.table(lines)}")


@commands.command()
def verify() -> None:
    """Check every stored file against its checksum."""
    from tdlens.params import load_params
    from tdlens.project import upkeep

    load_params()
    sound, absent, problems = upkeep.verify()
    summary = f"{sound:,} files are sound"
    if absent:
        summary += f", and {absent:,} were not pulled"
    if problems:
        raise UserError("\n".join([f"{summary}, but not these:", *problems]))
    print(f"{summary}.")


@commands.command()
def clean(yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False) -> None:
    """Empty the work folder, after saying what it holds. Stages' outputs stay."""
    from tdlens.fanout.machine import amount
    from tdlens.fanout.stage import no_experiments, work_lock
    from tdlens.params import load_params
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


@commands.command()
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
    from tdlens.project.vouching.vouch import vouch

    print(*vouch(corrects, kind or (), only or ()), sep="\n")


@commands.command()
def import_minari(
    dataset: Annotated[str, typer.Argument(help="A dataset's folder, or its local Minari id.")],
    game: Annotated[str, typer.Argument(help="The name that params.yaml will give it.")],
    observations: Annotated[FrameKind, typer.Option(help="How to read them.")] = "auto",
) -> None:
    """Import a Minari dataset as D*."""
    from tdlens.fanout.stage import work_lock
    from tdlens.params import load_params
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


@commands.command()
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
