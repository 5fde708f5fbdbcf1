"""The subcommands of `tdlens`. Each imports only what it needs, so most start without torch."""

import gc
import os
import signal
import sys
import threading
import time
from importlib.metadata import distributions
from pathlib import Path

import typer

from tdlens.commands import diagnosis, project, results, stages
from tdlens.errors import UserError
from tdlens.fanout.environment import WORKER_ENVIRONMENT

app = typer.Typer(
    help="What a TD update does to a deep network. `dvc repro` runs the stages for you.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for group in (project, results, diagnosis, stages):
    app.add_typer(group.commands)


@app.callback()
def _require_pipeline(context: typer.Context) -> None:
    light = any(distributions(name="tdlens-light")) and not any(distributions(name="tdlens"))
    if light and context.invoked_subcommand not in ("plot", "figure", "compare", "diagnose"):
        raise UserError(
            f"`tdlens {context.invoked_subcommand}` belongs to the pipeline, and this is the light "
            "install. Uninstall `tdlens-light`, and install the repository itself."
        )


def _end_with_dvc() -> None:
    """DVC does not pass SIGTERM on to its stage, so watch for its end."""
    import psutil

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
    # Imports and syntax trees make many objects and little garbage.
    gc.set_threshold(50_000)
    os.environ.update(WORKER_ENVIRONMENT)
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if "DVC_STAGE" in os.environ:
        threading.Thread(target=_end_with_dvc, daemon=True).start()
    try:
        app(prog_name="tdlens")
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
