"""A stage that fans out: reuse what exists, compute the rest, and leave exactly the plan."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from filelock import FileLock, Timeout

from tdlens.errors import UserError
from tdlens.fanout.job import Plan, Task, pin
from tdlens.fanout.machine import require_room
from tdlens.fanout.pool import run_locally
from tdlens.fanout.progress import Progress
from tdlens.fanout.remote import warn_if_pushed
from tdlens.fanout.reuse import Output
from tdlens.fanout.settings import Execution
from tdlens.fanout.slurm import run_on_slurm
from tdlens.store.layout import SHARED, WORK

_FAILURES_SHOWN = 5


@contextmanager
def work_lock() -> Iterator[None]:
    """Held by whatever changes the work folder or the outputs."""
    (WORK / "logs").mkdir(parents=True, exist_ok=True)
    lock = FileLock(WORK / "lock")
    try:
        lock.acquire(timeout=5)
    except Timeout:
        raise UserError("Another stage is running in this folder. Wait for it to end.") from None
    try:
        if not (ignore := WORK / ".gitignore").exists():
            ignore.write_text("*\n")
        yield
    finally:
        shutil.rmtree(SHARED, ignore_errors=True)
        lock.release()


def run_stage(make_plan: Callable[[], Plan], execution: Execution) -> None:
    """`make_plan` reads the parameters afresh; it is asked again at the end."""
    with work_lock():
        plan = make_plan()
        tasks, output = pin(plan), Output(plan.shelf)
        missing = output.gather(tasks)
        if missing:
            require_room([task.job for task in missing], execution)
            warn_if_pushed(plan, missing)
            shutil.rmtree(SHARED, ignore_errors=True)
            _compute(plan.title, missing, output, execution)
        # DVC records the files as they are when a stage ends, whatever the stage has read.
        if _identity(pin(make_plan())) != _identity(tasks):
            raise UserError(
                "Parameters or code were edited during this stage. Its finished jobs are kept; "
                "run `dvc repro` again."
            )
        print(f"{plan.title}: {len(missing)} computed, {len(tasks) - len(missing)} reused")


def _identity(tasks: list[Task]) -> dict[str, str]:
    return {task.job.name: task.key for task in tasks}


def _compute(title: str, tasks: list[Task], output: Output, execution: Execution) -> None:
    # Long jobs first, so that no core idles at the end; jobs on one dataset run together.
    tasks = sorted(tasks, key=lambda task: (-task.job.work, sorted(task.inputs.values())))
    failures, run = [], run_on_slurm if execution.backend == "slurm" else run_locally
    with closing(Progress(title, tasks)) as progress:
        for task, failure in run(tasks, execution, progress.show):
            progress.end(task)
            if failure is None and not output.collect(task):
                failure = "It left no result."
            if failure is not None:
                failures.append(f"  {task.job.name}: {failure} Log: {task.log}")
    if failures:
        head = f"{len(failures)} of {len(tasks)} jobs failed. The others are kept."
        raise UserError("\n".join([head, *failures[:_FAILURES_SHOWN]]))
