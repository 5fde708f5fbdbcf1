"""What a stage asks for (jobs), and what a worker is handed (tasks)."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from tdlens.fanout.effort import Effort, seconds
from tdlens.keys.identity import ENTRIES, Code, Identities
from tdlens.store.layout import FINISHED, RECORD, RUNNING, WORK, Shelf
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
    kind: str
    settings: dict[str, Any]
    inputs: dict[str, Input] = field(default_factory=dict)
    memory: int = 0
    """Bytes of data that it holds, beyond what any worker needs."""
    shared_memory: int = 0
    """Bytes that it shares with every job on the same inputs."""
    disk: int = 0
    """Bytes that it leaves."""
    effort: Effort = field(default_factory=lambda: {"job": 1})

    @cached_property
    def work(self) -> float:
        """Its length, in nominal seconds."""
        return seconds(self.effort)

    @property
    def entry(self) -> str:
        return ENTRIES[self.kind]


@dataclass(frozen=True)
class Plan:
    title: str
    shelf: Shelf
    jobs: list[Job]


@dataclass(frozen=True)
class Task:
    """A job, with everything that decides its result pinned down."""

    job: Job
    code: Code
    inputs: dict[str, str]
    key: str

    @property
    def folder(self) -> Path:
        return RUNNING / self.key

    @property
    def log(self) -> Path:
        return WORK / "logs" / f"{self.key[:16]}.log"

    def last_words(self) -> str:
        """The last line of the log."""
        text = self.log.read_text(errors="replace").strip() if self.log.exists() else ""
        return text.rpartition("\n")[2] or "It left no log; the disk may be full."


def finished_folder(key: str) -> Path:
    """Where a complete job waits until an output and DVC's cache both have it."""
    return FINISHED / key


def stored_digest(source: Input) -> str:
    return source.record().results["digest"]


def pin(plan: Plan, digest: Callable[[Input], str] = stored_digest) -> list[Task]:
    """Each job's key: a hash of its settings, its code's identity and its inputs' arrays."""
    identities, digest_of = Identities(), cache(digest)
    tasks = []
    for job in plan.jobs:
        code = identities.of(job.kind, job.settings)
        inputs = {name: digest_of(source) for name, source in job.inputs.items()}
        tasks.append(Task(job, code, inputs, fingerprint([job.settings, code.digest, inputs])))
    return tasks
