"""A stage that fans out: reuse what exists, compute the rest, and leave exactly the plan."""

import shutil
from collections.abc import Callable
from contextlib import closing

from filelock import FileLock, Timeout

from tdlens.errors import UserError
from tdlens.fanout.job import Plan, Task, pin
from tdlens.fanout.pool import run_locally
from tdlens.fanout.progress import Progress
from tdlens.fanout.reuse import Output
from tdlens.fanout.settings import Execution
from tdlens.store.layout import SHARED, WORK

_FAILURES_SHOWN = 5


def work_lock() -> FileLock:
    """Held by whatever changes the work folder or the outputs."""
    (WORK / "logs").mkdir(parents=True, exist_ok=True)
    lock = FileLock(WORK / "lock")
    try:
        lock.acquire(timeout=5)
    except Timeout:
        raise UserError("Another stage is running in this folder. Wait for it to end.") from None
    return lock


def run_stage(make_plan: Callable[[], Plan], execution: Execution) -> None:
    """`make_plan` reads the parameters afresh; it is asked again at the end."""
    lock = work_lock()
    try:
        plan = make_plan()
        tasks, output = pin(plan), Output(plan.shelf)
        missing = output.gather(tasks)
        if missing:
            shutil.rmtree(SHARED, ignore_errors=True)
            _compute(plan.title, missing, output, execution)
        # DVC records the files as they are when a stage ends, whatever the stage has read.
        if _identity(pin(make_plan())) != _identity(tasks):
            raise UserError(
                "Parameters or code were edited during this stage. Its finished jobs are kept; "
                "run `dvc repro` again."
            )
        print(f"{plan.title}: {len(missing)} computed, {len(tasks) - len(missing)} reused")
    finally:
        shutil.rmtree(SHARED, ignore_errors=True)
        lock.release()


def _identity(tasks: list[Task]) -> dict[str, str]:
    return {task.job.name: task.key for task in tasks}


def _compute(title: str, tasks: list[Task], output: Output, execution: Execution) -> None:
    # Long jobs first, so that no core idles at the end; jobs on one dataset run together.
    tasks = sorted(tasks, key=lambda task: (-task.job.work, sorted(task.inputs.values())))
    failures = []
    with closing(Progress(title, tasks)) as progress:
        for task, failure in run_locally(tasks, execution, progress):
            progress.end(task)
            if failure is None and not output.collect(task):
                failure = "It left no result."
            if failure is not None:
                failures.append(f"  {task.job.name}: {failure} Log: {task.log}")
    if failures:
        head = f"{len(failures)} of {len(tasks)} jobs failed. The others are kept."
        raise UserError("\n".join([head, *failures[:_FAILURES_SHOWN]]))
