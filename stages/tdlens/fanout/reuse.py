"""Moving finished jobs between a stage's output and the work folder.

A job is linked or copied to its new place, record last, before it leaves the old one. So at any
moment at least one whole copy exists.
"""

import contextlib
import os
import shutil
from functools import cached_property
from pathlib import Path

from tdlens.errors import UserError
from tdlens.fanout.job import Task, finished_folder
from tdlens.store import layout
from tdlens.store.layout import FINISHED, RECORD, WORK, Shelf
from tdlens.store.records import Record


class Output:
    """One stage's output."""

    def __init__(self, shelf: Shelf) -> None:
        self.shelf = shelf
        self._finished = Shelf(FINISHED)

    def gather(self, tasks: list[Task]) -> list[Task]:
        """Make the output hold those of `tasks` that exist anywhere, and nothing else.

        Returns the tasks that must be computed.
        """
        wanted = {task.job.name: task.key for task in tasks}
        kept: set[Path] = set()
        for name in self.shelf.jobs():
            record = _whole(self.shelf, name)
            if record and wanted.get(name) == record.key:
                _verify(self.shelf, name, record)
                kept.update(self.shelf.path(name, file) for file in [*record.files, RECORD])
            else:
                if record:
                    _transfer(record, self.shelf, name, self._finished, record.key, link=True)
                self.shelf.path(name, RECORD).unlink()
        self._sweep(kept)
        absent = [task for task in tasks if self.shelf.path(task.job.name, RECORD) not in kept]
        return [task for task in absent if not (self.collect(task) or self._borrow(task))]

    def collect(self, task: Task) -> bool:
        """Move a task in from the work folder, if it is finished."""
        if (record := _whole(self._finished, task.key)) is None:
            finished_folder(task.key).joinpath(RECORD).unlink(missing_ok=True)
            return False
        _verify(self._finished, task.key, record)
        _transfer(record, self._finished, task.key, self.shelf, task.job.name, link=True)
        shutil.rmtree(finished_folder(task.key))
        return True

    def find(self, task: Task) -> Record | None:
        """The record that `gather` would reuse for a task. Nothing is moved."""
        places = [*self._elsewhere.get(task.key, ()), (self._finished, task.key)]
        return next(filter(None, (_whole(*place) for place in places)), None)

    def _borrow(self, task: Task) -> bool:
        """Copy a task from another study or size."""
        for shelf, name in self._elsewhere.get(task.key, ()):
            if record := _whole(shelf, name):
                _verify(shelf, name, record)
                _transfer(record, shelf, name, self.shelf, task.job.name, link=False)
                return True
        return False

    @cached_property
    def _elsewhere(self) -> dict[str, list[tuple[Shelf, str]]]:
        places: dict[str, list[tuple[Shelf, str]]] = {}
        for shelf in layout.shelves():
            for name in shelf.jobs() if type(shelf) is type(self.shelf) else ():
                # A damaged record is for its own stage to report.
                with contextlib.suppress(UserError):
                    key = Record.read(shelf.path(name, RECORD)).key
                    places.setdefault(key, []).append((shelf, name))
        return places

    def _sweep(self, kept: set[Path]) -> None:
        for folder in self.shelf.folders():
            folder.mkdir(parents=True, exist_ok=True)
            for path in sorted(folder.rglob("*"), reverse=True):
                if not path.is_dir():
                    if path not in kept:
                        path.unlink()
                elif not any(path.iterdir()):
                    path.rmdir()


def _whole(shelf: Shelf, name: str) -> Record | None:
    """A job's record, if it and all its files are there."""
    if not shelf.path(name, RECORD).exists():
        return None
    record = Record.read(shelf.path(name, RECORD))
    return record if all(shelf.path(name, file).exists() for file in record.files) else None


def _verify(shelf: Shelf, name: str, record: Record) -> None:
    for file in record.files:
        record.verified(file, shelf.path(name, file))


def _transfer(record: Record, old: Shelf, was: str, new: Shelf, name: str, link: bool) -> None:
    partial = WORK / "partial"
    for file in [*record.files, RECORD]:
        source, target = old.path(was, file), new.path(name, file)
        target.parent.mkdir(parents=True, exist_ok=True)
        partial.unlink(missing_ok=True)
        if not (link and _linked(source, partial)):
            shutil.copyfile(source, partial)
        shutil.move(partial, target)
    partial.unlink(missing_ok=True)


def _linked(source: Path, target: Path) -> bool:
    """Some file systems have no hard links, and `data/` may lie on another disk."""
    try:
        os.link(source.resolve(), target)
    except OSError:
        return False
    return True
