"""What this machine can give, and how a worker's process is set up."""

import os
from pathlib import Path

import psutil

from tdlens.fanout.job import Job

WORKER_MEMORY = 600 * 2**20
"""Bytes that a worker needs for torch, a network and the probes."""

WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
    # glibc would hand each large tensor back to the kernel, and fault it in at the next update.
    "MALLOC_MMAP_THRESHOLD_": str(2**25),
    "MALLOC_TRIM_THRESHOLD_": str(2**28),
    # cuBLAS is repeatable only with a fixed workspace.
    "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
}


def memory_for(jobs: list[Job]) -> int:
    """Bytes that these jobs need in order to run at once."""
    shared = {tuple(job.inputs.values()): job.shared_memory for job in jobs}
    return sum(WORKER_MEMORY + job.memory for job in jobs) + sum(shared.values())


def cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def free_memory() -> int:
    """Bytes that are free on the machine, within a container's limit if there is one."""
    free, limit = psutil.virtual_memory().available, Path("/sys/fs/cgroup/memory.max")
    text = limit.read_text().strip() if limit.exists() else "max"
    return free if text == "max" else min(free, int(text))
