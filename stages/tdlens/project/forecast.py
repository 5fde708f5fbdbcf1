"""`tdlens plan`: what `dvc repro` would compute, and its time, memory and disk."""

import heapq
import time
from dataclasses import dataclass

from tdlens.fanout import machine
from tdlens.fanout.job import Job
from tdlens.params.schema import Params
from tdlens.planning.survey import survey

_REPORT = {"study": 2.0, "run": 0.04}
"""The report's time for each study and game, and for each run, in units of a stage's start."""


@dataclass(frozen=True)
class Line:
    stage: str
    computed: int
    reused: int
    seconds: float
    memory: int
    disk: int


def _measure(params: Params, jobs: list[Job]) -> list[float]:
    """Seconds for a stage's start, and then for each job."""
    start = time.process_time()
    from tdlens.project.timing import Timer

    # A stage also starts its driver, and DVC hashes what it wrote.
    start = 1.5 * (time.process_time() - start)
    return [start, *map(Timer(params).seconds, jobs)]


def span(lengths: list[float], workers: int) -> float:
    """How long the jobs take if the longest goes first to whichever worker is free."""
    ends = [0.0] * min(workers, len(lengths))
    for length in sorted(lengths, reverse=True):
        heapq.heapreplace(ends, ends[0] + length)
    return max(ends, default=0.0)


def _at_once(jobs: list[Job], workers: int) -> list[Job]:
    """The largest jobs that would run together."""
    jobs = sorted(jobs, key=lambda job: -machine.memory_for([job]))[:workers]
    while len(jobs) > 1 and machine.memory_for(jobs) > machine.free_memory():
        jobs.pop()
    return jobs


def forecast(params: Params) -> list[Line]:
    """A line for each stage, on this machine while nothing else runs."""
    execution, outlooks = params.execution, survey(params)
    workers = execution.workers or machine.cores()
    if execution.device == "cuda":
        workers = min(workers, execution.runs_per_gpu)
    new = [job for outlook in outlooks for job in outlook.new]
    start, *seconds = _measure(params, new) if new else [0.0]
    lines = []
    for outlook in outlooks:
        together = _at_once(outlook.new, workers)
        lengths = [seconds.pop(0) for _ in outlook.new]
        busy = len(together) if execution.device == "cuda" else min(len(together), machine.cores())
        lines.append(
            Line(
                outlook.title,
                len(outlook.new),
                outlook.reused,
                span(lengths, busy) + start if lengths else 0,
                machine.memory_for(together),
                2 * sum(job.cost.disk for job in outlook.new),
            )
        )
    if new:
        runs = sum(line.computed + line.reused for line in lines[2:])
        panels = len(params.studies) * len(params.sizes[params.size].games)
        work = _REPORT["study"] * panels / min(workers, 8) + _REPORT["run"] * runs
        report = (1 + work) * start
        lines.append(Line("report", 0, 0, report, machine.WORKER_MEMORY, 1_500_000 * panels))
    return lines


def total(lines: list[Line]) -> Line:
    return Line(
        "total",
        sum(line.computed for line in lines),
        sum(line.reused for line in lines),
        sum(line.seconds for line in lines),
        max(line.memory for line in lines),
        sum(line.disk for line in lines),
    )


def duration(length: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if length >= 2 * size:
            return f"{length / size:,.1f} {unit}"
    return f"{length:.0f} s"


def table(lines: list[Line]) -> str:
    rows = [("stage", "compute", "reuse", "time", "memory", "disk")]
    for line in [*lines, total(lines)]:
        sizes = machine.amount(line.memory), machine.amount(line.disk)
        rows.append(
            (line.stage, f"{line.computed:,}", f"{line.reused:,}", duration(line.seconds), *sizes)
        )
    width = max(len(row[0]) for row in rows)
    return "\n".join(
        row[0].ljust(width) + "".join(f"{cell:>14}" for cell in row[1:]) for row in rows
    )
