"""The Slurm backend: bundles of tasks as job arrays, each running the local pool on its node.

Driver and jobs meet only through the work folder, which the nodes must share. A submission is
written there under its job name before it is sent, so a restarted driver finds it in the queue.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tdlens.errors import UserError
from tdlens.fanout.job import Task, finished_folder
from tdlens.fanout.machine import memory_for
from tdlens.fanout.pool import Outcomes, run_locally
from tdlens.fanout.settings import Execution, Slurm
from tdlens.store.layout import WORK

FOLDER = WORK / "slurm"
_MANIFEST = "keys.json"
_CLUSTERS = "clusters"
_LONGEST_WAIT = 15.0
"""Seconds between two looks at the queue, once nothing has changed for a while."""
_TIMEOUTS = 1000
"""How often a job may reach its time limit and carry on."""
_PASS_ON_CORES = 'export SRUN_CPUS_PER_TASK="$SLURM_CPUS_PER_TASK"'
"""From Slurm 22.05 to 23.11, `srun` binds its task to one core, whatever `sbatch` asked for."""
_REQUEUE_IF_PREEMPTED = """
status=$?
job=$SLURM_JOB_ID
[ -n "$SLURM_ARRAY_JOB_ID" ] && job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
unset SLURM_TIME_FORMAT "${!SQUEUE_@}"
if [ $status != 0 ] &&
    squeue --all --noheader --jobs="$job" --states=RUNNING --Format=PreemptTime | grep -q '[0-9]'
then
    scontrol requeue "$job" || sleep infinity
fi
exit $status
"""
"""The end of the batch script, which alone is spared the SIGTERM that opens a `GraceTime`.

Slurm takes a job that exits in that time for finished. `scancel` sends the same signal, but its
job is no longer RUNNING. If the request is refused, Slurm acts by itself when the time is up.
"""

Place = tuple[str, int]
"""A submission's name, and an index in its array."""


@dataclass
class Bundle:
    """One Slurm job. It leaves a file for each task that ends: empty, or why the task failed."""

    tasks: list[Task]
    execution: Execution
    folder: Path

    def __call__(self) -> None:
        signal.signal(signal.SIGTERM, _leave)  # submitit ignores it, but it ends the workers.
        left = [task for task in self.tasks if _outcome(self.folder, task) != ""]
        for task in left:
            (self.folder / task.key).unlink(missing_ok=True)
        execution = self.execution.but(workers=self.execution.slurm.cores)
        with tempfile.TemporaryDirectory() as shared:
            for task, failure in run_locally(left, execution, lambda _: None, Path(shared)):
                (self.folder / task.key).write_text(failure or "", encoding="utf-8")
        # The batch script must see a failure even if SIGTERM reached only the workers in time.
        if any(_outcome(self.folder, task) for task in left):
            sys.exit(1)

    def checkpoint(self) -> Any:
        """Having this method makes submitit requeue the job; its tasks resume by themselves."""
        from submitit.helpers import DelayedSubmission

        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # Requeueing sends one, during the clean-up.
        return DelayedSubmission(self)


def _leave(number: int, _frame: object) -> None:
    """Exit by an exception, so that the unpacked data is removed from the node."""
    signal.signal(number, signal.SIG_IGN)
    sys.exit(128 + number)


def _outcome(folder: Path, task: Task) -> str | None:
    path = folder / task.key
    return path.read_text(encoding="utf-8") if path.exists() else None


def _ask(*command: str) -> str:
    if not shutil.which(command[0]):
        raise UserError(f"There is no `{command[0]}` here. Set `execution.backend` to `local`.")
    # A user's defaults for `squeue` would filter or reshape its listing.
    env = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    answer = subprocess.run(command, capture_output=True, text=True, check=False, env=env)
    if answer.returncode:
        raise UserError(f"`{command[0]}` failed: {answer.stderr.strip()}")
    return answer.stdout


def queued(*filters: str) -> set[Place]:
    """This user's jobs that wait or run, or else those that `filters` select.

    `sacct` would need accounting, which clusters may lack. `--all` adds hidden partitions.
    """
    options = ("--all", "--noheader", "--array", f"--user={os.getuid()}", "--format=%K %j")
    pairs = (line.partition(" ") for line in _ask("squeue", *options, *filters).splitlines())
    return {(name, int(index) if index.isdigit() else 0) for index, _, name in pairs}


def _clusters(slurm: Slurm) -> str:
    """Those that `sbatch` chooses among, joined by commas; empty for this one.

    It prefers the environment to the batch script.
    """
    variables = map(os.environ.get, ("SLURM_CLUSTERS", "SBATCH_CLUSTERS"))
    options = map(slurm.options.get, ("clusters", "cluster"))
    return str(next(filter(None, [*variables, *options]), ""))


def _on(clusters: str) -> list[str]:
    return [f"--clusters={clusters}"] if clusters else []


def _sent_to(name: str) -> str:
    """A submission's clusters, whatever the parameters say by now."""
    path = FOLDER / name / _CLUSTERS
    return path.read_text(encoding="utf-8") if path.exists() else ""


def _queued_of(names: Iterable[str], *filters: str) -> set[Place]:
    """`queued`, on every cluster that these submissions went to."""
    clusters = set(map(_sent_to, names))
    return {place for some in clusters for place in queued(*_on(some), *filters)}


def live_jobs() -> dict[Place, list[str]]:
    """This project's jobs in the queue, each with the keys of its tasks."""
    manifests = sorted(FOLDER.glob(f"*/{_MANIFEST}"))
    alive = _queued_of(path.parent.name for path in manifests)
    return {
        (path.parent.name, index): keys
        for path in manifests
        for index, keys in enumerate(json.loads(path.read_bytes()))
        if (path.parent.name, index) in alive
    }


def _largest_array(cluster: str) -> int:
    """`scontrol` asks only one cluster, so this one stands for `all`."""
    config = _ask("scontrol", *_on("" if cluster == "all" else cluster), "show", "config")
    found = re.search(r"^MaxArraySize\s*=\s*(\d+)", config, re.M)
    return max(1, int(found[1])) if found else 1


def _submit(bundles: list[list[Task]], execution: Execution) -> dict[Place, list[Task]]:
    from submitit import SlurmExecutor
    from submitit.core.utils import FailedJobError

    name, slurm = f"tdlens-{uuid.uuid4().hex[:12]}", execution.slurm
    (folder := FOLDER / name).mkdir(parents=True)
    (folder / _CLUSTERS).write_text(_clusters(slurm), encoding="utf-8")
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
        setup=[_PASS_ON_CORES],
        teardown=_REQUEUE_IF_PREEMPTED.strip().splitlines(),
        additional_parameters={"requeue": True, **slurm.options},
    )
    os.environ.pop("SBATCH_JOB_NAME", None)  # It would replace the name that finds the jobs again.
    try:
        executor.submit_array([Bundle(bundle, execution, folder) for bundle in bundles])
    except FailedJobError as error:
        raise UserError(f"Slurm refused the jobs; see `execution.slurm`. {error}") from None
    return {(name, index): bundle for index, bundle in enumerate(bundles)}


def _failure(place: Place, task: Task, cancelled: set[Place]) -> str | None:
    if finished_folder(task.key).exists():
        return None
    if place in cancelled:
        return "Its Slurm job was cancelled."
    folder = FOLDER / place[0]
    return _outcome(folder, task) or f"Its Slurm job was cancelled or lost; see {folder}."


def run_on_slurm(
    tasks: list[Task], execution: Execution, show: Callable[[float], None]
) -> Outcomes:
    slurm = execution.slurm
    array = min(map(_largest_array, _clusters(slurm).split(",")))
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
                ended = sorted(watched.keys() - _queued_of({name for name, _ in watched}))
                cancelled = _queued_of({name for name, _ in ended}, "--states=CANCELLED")
            except UserError as error:  # A busy controller misses calls; the jobs go on.
                print(f"{error} Trying again.", file=sys.stderr, flush=True)
                continue
            for place in ended:
                pause = 0.5
                yield from ((task, _failure(place, task, cancelled)) for task in watched.pop(place))
            show(0)
    finally:
        if names := sorted({name for name, _ in watched}):
            cancel = "; ".join(
                " ".join(["scancel", *_on(cluster), "--name", name])
                for name in names
                for cluster in _sent_to(name).split(",")
            )
            print(f"\nThe jobs go on, and `dvc repro` attaches to them. To end them: {cancel}")
