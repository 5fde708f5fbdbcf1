"""The local pool: one process for each task, as many at once as cores and memory allow."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Iterator
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from typing import Any

from tdlens.errors import UserError
from tdlens.fanout.job import Task
from tdlens.fanout.machine import WORKER_ENVIRONMENT, cores, free_memory, memory_for
from tdlens.fanout.progress import Progress
from tdlens.fanout.settings import Execution


def run_locally(
    tasks: list[Task], execution: Execution, progress: Progress
) -> Iterator[tuple[Task, str | None]]:
    """Yield each task as it ends, with why it failed or None."""
    os.environ.update(WORKER_ENVIRONMENT)
    # Workers fork from a server that has imported torch, so each starts in milliseconds.
    context = multiprocessing.get_context("forkserver")
    entries = sorted({task.job.entry for task in tasks})
    context.set_forkserver_preload(["tdlens.fanout.worker", "torch._dynamo", *entries])
    workers, memory = execution.workers or cores(), free_memory()
    waiting = deque(tasks)
    running: dict[int, tuple[Task, BaseProcess, Any]] = {}

    def fits(task: Task) -> bool:
        together = [task, *(other for other, _, _ in running.values())]
        return not running or memory_for([t.job for t in together]) <= memory

    try:
        while waiting or running:
            while waiting and len(running) < workers and fits(waiting[0]):
                slot = min(set(range(len(running) + 1)) - set(running))
                task, done = waiting.popleft(), context.RawValue("d", 0)
                started = context.Process(target=_work, args=(task, execution, slot, done))
                started.start()
                running[slot] = (task, started, done)
            wait([process.sentinel for _, process, _ in running.values()], timeout=0.5)
            for slot, (task, process, _) in list(running.items()):
                if (code := process.exitcode) is not None:
                    running.pop(slot)[1].close()
                    yield task, _failure(task, code)
            progress.show(sum(task.job.work * done.value for task, _, done in running.values()))
    finally:
        for _, process, _ in running.values():
            process.kill()
            process.join()


def _failure(task: Task, code: int) -> str | None:
    if code == -signal.SIGKILL:
        return "It was killed, most likely for memory; try fewer `execution.workers`."
    if code < 0:
        return f"It was ended by {signal.Signals(-code).name}."
    return task.last_words() if code else None


def _work(task: Task, execution: Execution, slot: int, done: Any) -> None:
    from tdlens.fanout.worker import execute

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_die_with_stage, daemon=True).start()
    with task.log.open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        execute(task, execution, slot, lambda share: setattr(done, "value", share))
    except UserError as error:
        sys.exit(str(error))


def _die_with_stage() -> None:
    if stage := multiprocessing.parent_process():
        stage.join()
        os._exit(1)
