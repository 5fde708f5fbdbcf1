"""What this machine can give, and how a worker's process is set up."""

import os
import shutil
from pathlib import Path

import psutil

from tdlens.errors import UserError
from tdlens.fanout import cgroups
from tdlens.fanout.job import Job
from tdlens.fanout.settings import Execution

WORKER_MEMORY = 600 * 2**20
"""Bytes that a worker needs for torch, a network and the probes."""

GPU_WORKER_MEMORY = 1500 * 2**20
"""The same on a GPU, with CUDA's context."""


def memory_for(jobs: list[Job]) -> int:
    """Bytes that these jobs need in order to run at once."""
    shared = {tuple(job.inputs.values()): job.cost.shared_memory for job in jobs}
    return sum(WORKER_MEMORY + job.cost.memory for job in jobs) + sum(shared.values())


def pick_gpu(job: Job, tenants: list[list[Job]], free: list[int], most: int) -> int | None:
    """The least busy GPU with room for `job`, given the jobs on each and its free bytes."""
    roomy = [
        (len(jobs), gpu)
        for gpu, jobs in enumerate(tenants)
        if len(jobs) < most and sum(map(gpu_memory_for, [job, *jobs])) <= free[gpu]
    ]
    return min(roomy)[1] if roomy else None


def gpu_memory_for(job: Job) -> int:
    return GPU_WORKER_MEMORY + job.cost.memory + job.cost.shared_memory


def disk_for(jobs: list[Job], workers: int) -> int:
    """Bytes for the results, DVC's copy of them, and checkpoints and unpacked data on the way."""
    scratch = sorted(
        2 * job.cost.memory + job.cost.shared_memory + 10 * job.cost.disk for job in jobs
    )
    return 2 * sum(job.cost.disk for job in jobs) + sum(scratch[-workers:])


def amount(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:,.0f} MB"


def require_room(jobs: list[Job], execution: Execution) -> None:
    """Refuse jobs that this machine cannot hold."""
    if not jobs:
        return
    largest = max(jobs, key=lambda job: memory_for([job]))
    # On a GPU the frames are not in the host's memory.
    if (execution.backend, execution.device) == ("local", "cpu") and (
        needed := memory_for([largest])
    ) > (free := free_memory()):
        raise UserError(
            f"{largest.name} needs {amount(needed)} of memory, but {amount(free)} is free. "
            "Lower `buffer`, the expert's `replay` or `rollouts.steps`, or free some memory."
        )
    needed, free = disk_for(jobs, execution.workers or cores()), shutil.disk_usage(".").free
    if needed > free:
        raise UserError(
            f"{len(jobs):,} jobs need about {amount(needed)} of disk, but {amount(free)} is free. "
            "`tdlens clean` and `dvc gc` free some; fewer seeds or games need less."
        )


def cores(root: Path = Path("/")) -> int:
    """Cores that this process may run on, within its control groups' quotas."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min([allowed or 1, *cgroups.core_limits(root)])


def free_memory(root: Path = Path("/")) -> int:
    """Bytes that are free on the machine, within its control groups' limits."""
    return min([psutil.virtual_memory().available, *cgroups.memory_left(root)])
