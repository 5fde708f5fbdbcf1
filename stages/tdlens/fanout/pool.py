"""The local pool: one process for each task, as many at once as cores and memory allow."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any, NamedTuple

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.fanout import machine
from tdlens.fanout.environment import WORKER_ENVIRONMENT
from tdlens.fanout.job import Job, Task
from tdlens.fanout.server import forkserver
from tdlens.fanout.settings import Execution
from tdlens.keys.code import Source
from tdlens.store.layout import SHARED

Outcomes = Iterator[tuple[Task, str | None]]
"""Each task as it ends, with why it failed or None."""
_PRELOADED = (
    *("multiprocessing.popen_forkserver", "multiprocessing.sharedctypes", "pkgutil"),
    *("numpy.ctypeslib", "numpy.ma", "tdlens.cli", "tdlens.fanout.pool", "tdlens.fanout.worker"),
)
"""What every worker would import, besides its job's code."""


class _Worker(NamedTuple):
    task: Task
    gpu: int
    process: BaseProcess
    done: Any


def _needs_compiler(job: Job) -> bool:
    """`torch.optim` and `torch.func` import it on their first use, which takes over a second.

    The small built-in networks are trained and probed without either.
    """
    values = job.settings.plain()
    own = any(plugins.is_plugin(values.get(key)) for key in ("network", "optimizer", "probe"))
    return own or values.get("layer_norm", False) or values.get("network") in ("paper", "nature")


def run_locally(
    tasks: list[Task], execution: Execution, show: Callable[[float], None], shared: Path = SHARED
) -> Outcomes:
    """`show` is told the work done by tasks that are under way."""
    os.environ.update(WORKER_ENVIRONMENT)
    workers, memory = execution.workers or machine.cores(), machine.free_memory()
    entries = {task.job.settings.kind.entry for task in tasks}
    preload = [*_PRELOADED, *sorted(Source().imported(*entries))]
    if sum(_needs_compiler(task.job) for task in tasks) > 1:
        preload.append("tdlens.learning.fast.compiler")
    context = forkserver(*preload)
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
