"""The Slurm backend: bundles of tasks as job arrays, each running the local pool on its node.

Driver and jobs meet only through the work folder, which the nodes must share. A submission is
written there under its job name before it is sent, so a restarted driver finds it in the queue.
"""

import getpass
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tdlens.errors import UserError
from tdlens.fanout.job import Task, finished_folder
from tdlens.fanout.machine import memory_for
from tdlens.fanout.pool import Outcomes, run_locally
from tdlens.fanout.settings import Execution
from tdlens.store.layout import WORK

FOLDER = WORK / "slurm"
_MANIFEST = "keys.json"
_LONGEST_WAIT = 15.0
"""Seconds between two looks at the queue, once nothing has changed for a while."""
_TIMEOUTS = 1000
"""How often a job may reach its time limit and carry on."""

Place = tuple[str, int]
"""A submission's name, and an index in its array."""


@dataclass
class Bundle:
    """One Slurm job. It leaves a file for each task that ends: empty, or why the task failed."""

    tasks: list[Task]
    execution: Execution
    folder: Path

    def __call__(self) -> None:
        left = [task for task in self.tasks if _outcome(self.folder, task) != ""]
        execution = self.execution.model_copy(update={"workers": self.execution.slurm.cores})
        with tempfile.TemporaryDirectory() as shared:
            for task, failure in run_locally(left, execution, lambda _: None, Path(shared)):
                (self.folder / task.key).write_text(failure or "", encoding="utf-8")

    def checkpoint(self) -> Any:
        """Having this method makes submitit requeue the job; its tasks resume by themselves."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def _outcome(folder: Path, task: Task) -> str | None:
    path = folder / task.key
    return path.read_text(encoding="utf-8") if path.exists() else None


def _ask(*command: str) -> str:
    if not shutil.which(command[0]):
        raise UserError(f"There is no `{command[0]}` here. Set `execution.backend` to `local`.")
    answer = subprocess.run(command, capture_output=True, text=True, check=False)
    if answer.returncode:
        raise UserError(f"`{command[0]}` failed: {answer.stderr.strip()}")
    return answer.stdout


def queued() -> set[Place]:
    """This user's jobs that wait or run. `sacct` would need accounting, which clusters may lack."""
    user = getpass.getuser()
    lines = _ask("squeue", "--noheader", "--array", f"--user={user}", "--format=%K %j").splitlines()
    pairs = (line.partition(" ") for line in lines)
    return {(name, int(index) if index.isdigit() else 0) for index, _, name in pairs}


def live_jobs() -> dict[Place, list[str]]:
    """This project's jobs in the queue, each with the keys of its tasks."""
    manifests = sorted(FOLDER.glob(f"*/{_MANIFEST}"))
    alive = queued() if manifests else set()
    return {
        (path.parent.name, index): keys
        for path in manifests
        for index, keys in enumerate(json.loads(path.read_bytes()))
        if (path.parent.name, index) in alive
    }


def _largest_array() -> int:
    found = re.search(r"^MaxArraySize\s*=\s*(\d+)", _ask("scontrol", "show", "config"), re.M)
    return max(1, int(found[1])) if found else 1


def _submit(bundles: list[list[Task]], execution: Execution) -> dict[Place, list[Task]]:
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    name, slurm = f"tdlens-{uuid.uuid4().hex[:12]}", execution.slurm
    (folder := FOLDER / name).mkdir(parents=True)
    (folder / "partial").write_text(json.dumps([[task.key for task in b] for b in bundles]))
    (folder / "partial").replace(folder / _MANIFEST)
    jobs = [[task.job for task in bundle] for bundle in bundles]
    memory = max(memory_for(sorted(j, key=lambda x: memory_for([x]))[-slurm.cores :]) for j in jobs)
    executor = SlurmExecutor(folder, max_num_timeout=_TIMEOUTS)
    executor.update_parameters(
        job_name=name,
        partition=slurm.partition or None,
        time=slurm.minutes,
        cpus_per_task=slurm.cores,
        gpus_per_node=slurm.gpus or None,
        mem=f"{memory // 2**20 + 1024}M",
        array_parallelism=len(bundles),
        stderr_to_stdout=True,
        additional_parameters={"requeue": True, **slurm.options},
    )
    try:
        executor.submit_array([Bundle(bundle, execution, folder) for bundle in bundles])
    except FailedJobError as error:
        raise UserError(f"Slurm refused the jobs; see `execution.slurm`. {error}") from None
    return {(name, index): bundle for index, bundle in enumerate(bundles)}


def _failure(place: Place, task: Task) -> str | None:
    if finished_folder(task.key).exists():
        return None
    folder = FOLDER / place[0]
    return _outcome(folder, task) or f"Its Slurm job was cancelled or lost; see {folder}."


def run_on_slurm(
    tasks: list[Task], execution: Execution, show: Callable[[float], None]
) -> Outcomes:
    slurm, array = execution.slurm, _largest_array()
    unclaimed = {task.key: task for task in tasks}
    watched = {
        place: bundle
        for place, keys in live_jobs().items()
        if (bundle := [unclaimed.pop(key) for key in keys if key in unclaimed])
    }
    if watched:
        print(f"Attached to {len(watched)} jobs that are still in the queue.", flush=True)
    for task in [task for task in unclaimed.values() if finished_folder(task.key).exists()]:
        yield unclaimed.pop(task.key), None
    new = list(unclaimed.values())
    waiting = [new[i : i + slurm.runs_per_job] for i in range(0, len(new), slurm.runs_per_job)]
    pause = 0.5
    try:
        while waiting or watched:
            while waiting and (room := min(array, slurm.max_queued - len(watched))) > 0:
                watched |= _submit(waiting[:room], execution)
                del waiting[:room]
            time.sleep(pause)
            pause = min(pause * 1.2, _LONGEST_WAIT)
            try:
                alive = queued()
            except UserError as error:  # A busy controller misses calls; the jobs go on.
                print(f"{error} Trying again.", file=sys.stderr, flush=True)
                continue
            for place in [place for place in watched if place not in alive]:
                pause = 0.5
                yield from ((task, _failure(place, task)) for task in watched.pop(place))
            show(0)
    finally:
        if names := sorted({name for name, _ in watched}):
            cancel = "; ".join(f"scancel --name {name}" for name in names)
            print(f"\nThe jobs go on, and `dvc repro` attaches to them. To end them: {cancel}")
