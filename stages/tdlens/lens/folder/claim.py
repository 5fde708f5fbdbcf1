"""A folder has one writer.

Between processes a lock decides, which the system lifts however its process ends. Within one, a
notebook may still hold the Lens of an earlier try, so a later Lens takes over once that has saved.
"""

import os
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from tdlens.errors import UserError
from tdlens.store.saves import LOCK

_WeakSave = Callable[[], Callable[[], bool] | None]


@dataclass(frozen=True, eq=False)
class _Writer:
    name: object
    save: _WeakSave
    thread: threading.Thread


@dataclass
class _Hold:
    """A process's lock on a folder. It lasts while any Lens has a claim on it."""

    lock: FileLock
    writer: _Writer | None = None


_HOLDS: "weakref.WeakValueDictionary[tuple[int, Path], _Hold]" = weakref.WeakValueDictionary()
_TURN = threading.RLock()


class Claim:
    def __init__(self, folder: Path, name: object) -> None:
        self._folder, self._real, self._name = folder, folder.resolve(), name
        self._save: _WeakSave = lambda: None
        self._hold: _Hold | None = None
        self._writer: _Writer | None = None
        self._process = 0

    @property
    def held(self) -> bool:
        """Never in a forked child, which has a copy of every Lens."""
        if self._hold is None or self._process != os.getpid():
            return False
        return self._hold.writer is self._writer

    @property
    def deleted(self) -> bool:
        return not (self._folder / LOCK).exists()

    def _other(self) -> _Writer | None:
        """The Lens of this process that has the folder, if that is not this one."""
        hold = _HOLDS.get((os.getpid(), self._real))
        other = hold.writer if hold and not self.deleted else None
        return other if other and other is not self._writer and other.save() else None

    def gather(self) -> None:
        """Has an earlier Lens of the same run save, or refuses if it cannot."""
        if (other := self._other()) and other.name == self._name and (save := other.save()):
            running = other.thread is not threading.current_thread() and other.thread.is_alive()
            if running or not save():
                raise self._in_use()

    def take(self, check: Callable[[], None], save: Callable[[], bool] | None) -> None:
        """`check` may refuse, at a moment when nobody else can write. The method `save` is called
        before another Lens takes over, and says whether all is saved."""
        if save:
            self._save = weakref.WeakMethod(save)
        with _TURN:
            if (other := self._other()) and other.name != self._name:
                raise self._in_use()
            self.gather()
            hold = self._hold
            if hold is None or not self.held:
                lock = FileLock(self._folder / LOCK, timeout=0, thread_local=False)
                hold = _HOLDS.setdefault((os.getpid(), self._real), _Hold(lock))
            if self.deleted:
                hold.lock.release()
            if not hold.lock.is_locked:
                self._folder.mkdir(parents=True, exist_ok=True)
                try:
                    hold.lock.acquire()
                except Timeout:
                    raise self._in_use() from None
            check()
            hold.writer = self._writer = _Writer(self._name, self._save, threading.current_thread())
            self._hold, self._process = hold, os.getpid()

    def release(self) -> None:
        with _TURN:
            if self._hold and self.held:
                self._hold.lock.release()
                self._hold.writer = None
                self._hold = None

    def _in_use(self) -> UserError:
        return UserError(
            f"Another Lens is writing to {self._folder}. Give each run a `folder` of its own. To "
            "continue that run, end it first."
        )
