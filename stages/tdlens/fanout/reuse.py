"""Moving finished jobs between a stage's output, the work folder and DVC's cache.

A job is linked or copied to its new place, record last, before it leaves the old one. DVC deletes
files that it has not recorded whenever it checks an output out by force, as every experiment does.
So a job also stays in the work folder until DVC's cache has it.
"""

import contextlib
import os
import shutil
import sys
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from tdlens.errors import UserError
from tdlens.fanout.cache import Cache
from tdlens.fanout.job import Task, finished_folder
from tdlens.store import layout
from tdlens.store.layout import FINISHED, RECORD, WORK, JobStore
from tdlens.store.records import DamagedError, Record

_FINISHED = JobStore(FINISHED)
_UNSEEN = "they lack held-out episodes, which a verdict needs (`rollouts.held_out: 0` does without)"
_UNTRAINED = "they lack the score of their untrained network"
_CONTROLS = {"held_out": _UNSEEN, "held_out_fits": _UNSEEN, "evaluate_untrained": _UNTRAINED}
"""Settings that were once off by default, so that a stored run may lack them unasked."""


@dataclass(frozen=True)
class _Copy:
    """One whole copy of a job."""

    record: Record
    paths: dict[str, Path]
    """The record comes last."""

    @classmethod
    def at(cls, store: JobStore, name: str) -> Self | None:
        if not store.path(name, RECORD).exists():
            return None
        record = Record.read(store.path(name, RECORD))
        paths = {file: store.path(name, file) for file in [*record.files, RECORD]}
        return cls(record, paths) if all(path.exists() for path in paths.values()) else None

    def verify(self) -> None:
        for file in self.record.files:
            self.record.verified(file, self.paths[file])

    def put(self, store: JobStore, name: str, link: bool) -> None:
        partial = WORK / "partial"
        for file, source in self.paths.items():
            (target := store.path(name, file)).parent.mkdir(parents=True, exist_ok=True)
            partial.unlink(missing_ok=True)
            if not (link and _linked(source, partial)):
                shutil.copyfile(source, partial)
            shutil.move(partial, target)
        partial.unlink(missing_ok=True)


class Output:
    """One stage's output."""

    def __init__(self, store: JobStore) -> None:
        self.store, self._cache = store, Cache()
        self.replaced: dict[str, Record] = {}
        """The records that `gather` took out of the output."""

    def gather(self, tasks: list[Task]) -> list[Task]:
        """Make the output hold those of `tasks` that exist anywhere, and nothing else.

        Returns the tasks that must be computed.
        """
        wanted = {task.job.name: task.key for task in tasks}
        kept: set[Path] = set()
        for name in self.store.jobs():
            copy = _Copy.at(self.store, name)
            if copy and wanted.get(name) == copy.record.key:
                copy.verify()
                kept.update(copy.paths.values())
                continue
            if copy:
                copy.put(_FINISHED, copy.record.key, link=True)
                self.replaced[name] = copy.record
            self.store.path(name, RECORD).unlink()
        self._sweep(kept)
        absent = [task for task in tasks if self.store.path(task.job.name, RECORD) not in kept]
        missing = [task for task in absent if not (self.collect(task) or self._borrow(task))]
        for task in missing:
            self._fetch_basis(task)
        return missing

    def reasons(self, missing: list[Task]) -> Counter[str]:
        """Why jobs that the output held are computed again, unless the user's settings say it."""
        found = (_reason(task, self.replaced.get(task.job.name)) for task in missing)
        return Counter(filter(None, found))

    def collect(self, task: Task) -> bool:
        """Link a task in from the work folder, if it is finished and sound."""
        if copy := _finished(task.key):
            copy.put(self.store, task.job.name, link=True)
        return copy is not None

    def find(self, task: Task) -> Record | None:
        """The record that `gather` would reuse for a task. Nothing is moved."""
        copy = _Copy.at(_FINISHED, task.key) or self._other_copy(task.job.name, task.key)
        return copy.record if copy else None

    def _borrow(self, task: Task) -> bool:
        if copy := self._other_copy(task.job.name, task.key):
            copy.verify()
            copy.put(self.store, task.job.name, link=False)
        return copy is not None

    def _fetch_basis(self, task: Task) -> None:
        """Have the job that a task can be completed from wait in the work folder, if it exists."""
        if not (key := task.basis_key) or _finished(key):
            return
        if copy := self._other_copy(task.job.name, key):
            copy.verify()
            copy.put(_FINISHED, key, link=False)

    def _other_copy(self, name: str, key: str) -> _Copy | None:
        """In any study or size, or else in DVC's cache."""
        for place in self._places.get(key, ()):
            if copy := _Copy.at(*place):
                return copy
        cached = self._cache.find(self.store, name, key)
        return _Copy(*cached) if cached else None

    @cached_property
    def _places(self) -> dict[str, list[tuple[JobStore, str]]]:
        return _places([store for store in layout.stores() if type(store) is type(self.store)])

    def _sweep(self, kept: set[Path]) -> None:
        for folder in self.store.folders():
            folder.mkdir(parents=True, exist_ok=True)
            for path in sorted(folder.rglob("*"), reverse=True):
                if not path.is_dir():
                    if path not in kept:
                        path.unlink()
                elif not any(path.iterdir()):
                    path.rmdir()


def _finished(key: str) -> _Copy | None:
    """A job in the work folder, if it is whole and sound. Any other loses its record."""
    try:
        if copy := _Copy.at(_FINISHED, key):
            copy.verify()
            return copy
    except DamagedError:
        print(f"warning: {finished_folder(key)} is damaged, and not used.", file=sys.stderr)
    finished_folder(key).joinpath(RECORD).unlink(missing_ok=True)
    return None


def _reason(task: Task, old: Record | None) -> str:
    settings = task.job.settings
    if task.finished_basis():
        return f"{_UNTRAINED}. They are only scored, and not trained"
    if not old:
        return ""
    gained = [key for key in _CONTROLS if key in settings and key not in old.settings]
    if old.settings != {key: value for key, value in settings.items() if key not in gained}:
        return ""
    reasons = list(dict.fromkeys(_CONTROLS[key] for key in gained))
    if old.code != task.code.digest:
        reasons.append(task.code.why_not(old.code))
    return "; and ".join(reasons)


def drop_spares() -> None:
    """Free the work folder of the jobs that both an output and DVC's cache hold."""
    if not (finished := _FINISHED.jobs()):
        return
    cache = Cache()
    for key in _places(layout.stores()).keys() & set(finished):
        files = sorted(finished_folder(key).iterdir(), key=lambda path: path.name != RECORD)
        if all(map(cache.holds, files)):
            shutil.rmtree(finished_folder(key))


def _places(stores: list[JobStore]) -> dict[str, list[tuple[JobStore, str]]]:
    """Where each key has a record."""
    places: dict[str, list[tuple[JobStore, str]]] = {}
    for store in stores:
        for name in store.jobs():
            # A damaged record is for its own stage to report.
            with contextlib.suppress(UserError):
                key = Record.read(store.path(name, RECORD)).key
                places.setdefault(key, []).append((store, name))
    return places


def _linked(source: Path, target: Path) -> bool:
    """Some file systems have no hard links, and `data/` may lie on another disk."""
    try:
        os.link(source.resolve(), target)
    except OSError:
        return False
    return True
