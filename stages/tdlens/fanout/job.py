"""What a stage asks for (jobs), and what a worker is handed (tasks)."""

from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from tdlens.fanout.code import code_digest
from tdlens.store.layout import RECORD, WORK, Shelf
from tdlens.store.records import Record, fingerprint


@dataclass(frozen=True)
class Input:
    """A file of an earlier stage's job."""

    shelf: Shelf
    job: str
    file: str

    @property
    def path(self) -> Path:
        return self.shelf.path(self.job, self.file)

    def record(self) -> Record:
        return Record.read(self.shelf.path(self.job, RECORD))


@dataclass(frozen=True)
class Job:
    name: str
    entry: str
    """A module with `run(settings, workspace)`, which returns the record's `results`."""
    settings: dict[str, Any]
    inputs: dict[str, Input] = field(default_factory=dict)
    memory: int = 0
    """Bytes of data that it holds, beyond what any worker needs."""
    shared_memory: int = 0
    """Bytes that it shares with every job on the same inputs."""
    work: float = 1
    """Its length, in any unit that the stage's jobs share."""


@dataclass(frozen=True)
class Plan:
    title: str
    shelf: Shelf
    jobs: list[Job]


@dataclass(frozen=True)
class Task:
    """A job, with everything that decides its result pinned down."""

    job: Job
    code: str
    inputs: dict[str, str]
    key: str

    @property
    def folder(self) -> Path:
        return WORK / "running" / self.key

    @property
    def log(self) -> Path:
        return WORK / "logs" / f"{self.key[:16]}.log"

    def last_words(self) -> str:
        """The last line of the log."""
        text = self.log.read_text(errors="replace").strip() if self.log.exists() else ""
        return text.rpartition("\n")[2] or "It left no log; the disk may be full."


def finished_folder(key: str) -> Path:
    """Where a complete job waits while no output wants it."""
    return WORK / "finished" / key


def pin(plan: Plan) -> list[Task]:
    """Each job's key: a hash of its settings, the code that it imports and its inputs' arrays."""
    code_of = cache(code_digest)
    digest_of = cache(lambda source: source.record().results["digest"])
    tasks = []
    for job in plan.jobs:
        code = code_of(job.entry)
        inputs = {name: digest_of(source) for name, source in job.inputs.items()}
        tasks.append(Task(job, code, inputs, fingerprint([job.settings, code, inputs])))
    return tasks
