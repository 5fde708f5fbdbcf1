"""The `tdlens` command. Each subcommand imports only what it needs, so most start without torch."""

import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil
import typer

from tdlens.errors import UserError
from tdlens.fanout.job import Plan
from tdlens.fanout.machine import WORKER_ENVIRONMENT
from tdlens.fanout.settings import Execution
from tdlens.fanout.stage import run_stage
from tdlens.params import load_params

app = typer.Typer(
    help="What a TD update does to a deep network. `dvc repro` runs the stages for you.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
_STAGES = "Stages"


@app.command(rich_help_panel=_STAGES)
def check() -> None:
    """Validate params.yaml."""
    params = load_params()
    # The report depends on this folder, also when no study is switched on.
    Path("data", params["size"], "runs").mkdir(parents=True, exist_ok=True)
    print(f"params.yaml is valid: size {params['size']}, {len(params['studies'])} studies")


def _fan_out(plan: Callable[..., Plan], *arguments: Any) -> None:
    execution = Execution.model_validate(load_params()["execution"])
    run_stage(lambda: plan(load_params(), *arguments), execution)


@app.command(rich_help_panel=_STAGES)
def experts(size: str) -> None:
    """Train a Rainbow expert for each game."""
    from tdlens.expert.stage import plan

    _fan_out(plan, size)


@app.command(rich_help_panel=_STAGES)
def rollouts(size: str) -> None:
    """Record D* for each game and seed."""
    from tdlens.rollouts.stage import plan

    _fan_out(plan, size)


@app.command(rich_help_panel=_STAGES)
def runs(size: str, study: str) -> None:
    """Train and probe the runs of a study."""
    from tdlens.runs.stage import plan

    _fan_out(plan, size, study)


@app.command(rich_help_panel=_STAGES)
def report(size: str) -> None:
    """Judge the claims, and draw the figures and the page."""
    from tdlens.figures.stage import write_report

    print(f"Report: {write_report(load_params, size).resolve()}")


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


def main() -> None:
    os.environ.update(WORKER_ENVIRONMENT)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if "DVC_STAGE" in os.environ:
        threading.Thread(target=_end_with_dvc, daemon=True).start()
    try:
        app()
    except UserError as error:
        sys.exit(f"error: {error}")
