"""The local pool: one process for each task, as many at once as cores and memory allow."""

import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from multiprocessing.connection import wait
from multiprocessing.context import ForkServerContext
from multiprocessing.process import BaseProcess
from multiprocessing.util import get_temp_dir
from pathlib import Path
from typing import Any, NamedTuple

from tdlens.envs.settings import MINATAR
from tdlens.errors import UserError
from tdlens.fanout import machine
from tdlens.fanout.environment import WORKER_ENVIRONMENT
from tdlens.fanout.job import Job, Task
from tdlens.fanout.settings import Execution
from tdlens.store.layout import SHARED

Outcomes = Iterator[tuple[Task, str | None]]
"""Each task as it ends, with why it failed or None."""
_PRELOADED = (
    *("multiprocessing.popen_forkserver", "multiprocessing.sharedctypes", "pkgutil"),
    *("tdlens.commands", "tdlens.fanout.worker"),
)
_IMPORTED_LATE = "tdlens.learning.fast.compiler"
_LONGEST_TMPDIR = 103 - len("/pymp-12345678/listener-12345678")
"""Bytes. A socket's path holds 103 on macOS, and 107 on Linux."""
_SHORT_TMPDIRS = ("/tmp", "/var/tmp", "/dev/shm")


class _Worker(NamedTuple):
    task: Task
    gpu: int
    process: BaseProcess
    done: Any


def forkserver(*preload: str) -> ForkServerContext:
    """A context whose processes fork from a server that has imported these modules."""
    if len(os.fsencode(usual := tempfile.gettempdir())) > _LONGEST_TMPDIR:
        _place_socket(usual)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(list(preload))
    return context


def _place_socket(usual: str) -> None:
    """Have multiprocessing make its private folder, which it then keeps to, under a short path."""
    try:
        for folder in _SHORT_TMPDIRS:
            tempfile.tempdir = folder
            with suppress(OSError):
                get_temp_dir()
                return
    finally:
        tempfile.tempdir = usual
    raise UserError(
        f"TMPDIR is too long for a socket, and none of {', '.join(_SHORT_TMPDIRS)} is writable. "
        f"Set TMPDIR to a path of at most {_LONGEST_TMPDIR} bytes."
    )


def run_locally(
    tasks: list[Task], execution: Execution, show: Callable[[float], None], shared: Path = SHARED
) -> Outcomes:
    """`show` is told the work done by tasks that are under way."""
    os.environ.update(WORKER_ENVIRONMENT)
    workers, memory = execution.workers or machine.cores(), machine.free_memory()
    # Workers fork from a server that has imported torch, so each starts in milliseconds.
    late = [_IMPORTED_LATE] if len(tasks) > 2 * workers else []
    if any(task.job.settings.plain().get("environment", "").startswith(MINATAR) for task in tasks):
        late.append("minatar.gym")  # It imports seaborn, which takes seconds.
    context = forkserver(
        *_PRELOADED, *late, *sorted({task.job.settings.kind.entry for task in tasks})
    )
    gpus = _gpus(context) if execution.device == "cuda" else []
    waiting = deque(tasks)
    running: list[_Worker] = []

    def place(job: Job) -> int | None:
        """The GPU on which a job can start now (0 without any), or None."""
        if len(running) >= workers:
            return None
        if gpus:
            tenants = [[w.task.job for w in running if w.gpu == gpu] for gpu in range(len(gpus))]
            return machine.pick_gpu(job, tenants, gpus, execution.runs_per_gpu)
        together = [job, *(worker.task.job for worker in running)]
        return 0 if not running or machine.memory_for(together) <= memory else None

    try:
        while waiting or running:
            while waiting and (gpu := place(waiting[0].job)) is not None:
                task, done = waiting.popleft(), context.RawValue("d", 0)
                process = context.Process(target=_work, args=(task, execution, gpu, shared, done))
                process.start()
                running.append(_Worker(task, gpu, process, done))
            if not running:
                needed = machine.amount(machine.gpu_memory_for(waiting[0].job))
                yield waiting.popleft(), f"It needs {needed} on a GPU, and none has that free."
                continue
            wait([worker.process.sentinel for worker in running], timeout=0.5)
            for worker in running[:]:
                if (code := worker.process.exitcode) is not None:
                    running.remove(worker)
                    worker.process.close()
                    yield worker.task, _failure(worker.task, code)
            show(sum(worker.task.job.cost.work * worker.done.value for worker in running))
    finally:
        for worker in running:
            worker.process.kill()
            worker.process.join()


def _gpus(context: Any) -> list[int]:
    with ProcessPoolExecutor(1, context) as helper:
        return helper.submit(_free_gpu_memory).result()


def _free_gpu_memory() -> list[int]:
    from tdlens.fanout.worker import free_gpu_memory

    return free_gpu_memory()


def _failure(task: Task, code: int) -> str | None:
    if code == -signal.SIGKILL:
        return "It was killed, most likely for memory; try fewer `execution.workers`."
    if code < 0:
        return f"It was ended by {signal.Signals(-code).name}."
    return task.last_words() if code else None


def _work(task: Task, execution: Execution, gpu: int, shared: Path, done: Any) -> None:
    from tdlens.fanout.worker import execute

    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_die_with_stage, daemon=True).start()
    with task.log.open("a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    try:
        execute(task, execution, gpu, shared, lambda share: setattr(done, "value", share))
    except UserError as error:
        sys.exit(str(error))


def _die_with_stage() -> None:
    if stage := multiprocessing.parent_process():
        stage.join()
        os._exit(1)
