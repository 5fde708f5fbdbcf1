"""A warning, before computing what a colleague has pushed."""

import json
import sys
import threading
from pathlib import Path

from tdlens.fanout.cache import dvc_setting
from tdlens.fanout.job import Plan, Task
from tdlens.migrations.records import Migrator
from tdlens.store.layout import RECORD

_PATIENCE = 30
"""Seconds to wait for a remote's answer."""


def warn_if_pushed(plan: Plan, missing: list[Task]) -> None:
    lock = Path("dvc.lock")
    if not lock.exists() or plan.store.root.as_posix().encode() not in lock.read_bytes():
        return
    news = ["The DVC remote did not answer, so it may hold some of these jobs already."]
    asking = threading.Thread(target=lambda: news.append(_ask(plan, missing)), daemon=True)
    asking.start()
    asking.join(_PATIENCE)
    if news[-1]:
        print(f"warning: {news[-1]}", file=sys.stderr, flush=True)


def _ask(plan: Plan, missing: list[Task]) -> str:
    """`dvc.lock` names the last results; their records say which jobs those are."""
    try:
        if not (remote := dvc_setting("core", "remote")):
            return ""
        from dvc.api import DVCFileSystem

        stored, migrator, held = DVCFileSystem(), Migrator(), 0
        for task in missing:
            path = plan.store.path(task.job.name, RECORD).as_posix()
            try:
                key = json.loads(stored.read_bytes(path))["key"]
            except FileNotFoundError:
                continue
            if migrator.find(task.job.settings, task.code, task.inputs, {key: path}.get):
                held += 1
    except Exception as error:  # Each kind of remote has errors of its own.
        return f"Could not ask the DVC remote whether it holds these jobs: {error}"
    if not held:
        return ""
    return (
        f"The remote `{remote}` already holds {held} of the {len(missing)} jobs that "
        f"`{plan.title}` is about to compute. To fetch them, press Ctrl-C and run `dvc pull`."
    )
