"""The server that workers fork from. It imports what they need once, for all of them.

It can start on the libraries while a stage still plans. It imports tdlens's own code only when it
is told to, after the stage has read that code for its keys, so that no edit falls between the two.
"""

import fcntl
import multiprocessing
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.context import ForkServerContext
from multiprocessing.forkserver import ensure_running
from multiprocessing.util import get_temp_dir
from pathlib import Path

import psutil

from tdlens.errors import UserError
from tdlens.fanout.environment import WORKER_ENVIRONMENT

_LIBRARIES = ("torch", "polars", "pydantic.main", "h5py", "cv2", "gymnasium")
"""Those that every job imports."""
_LONGEST_TMPDIR = 103 - len("/pymp-12345678/listener-12345678")
"""Bytes. A socket's path holds 103 on macOS, and 107 on Linux."""
_SHORT_TMPDIRS = ("/tmp", "/var/tmp", "/dev/shm")

_untold = ExitStack()
"""While a server that started early waits to be told its modules, what ends it."""
_lock = ExitStack()
"""Held for that long."""


def forkserver(*preload: str) -> ForkServerContext:
    """A context whose processes fork from a server that has imported these modules."""
    context, orders = _prepare()
    orders.write_text(" ".join(preload))
    _untold.pop_all()
    _lock.close()
    return context


@contextmanager
def head_start() -> Iterator[None]:
    """Start the server now. It is ended with the block, unless `forkserver` has asked for it."""
    os.environ.update(WORKER_ENVIRONMENT)
    _, orders = _prepare(*_LIBRARIES)
    locked = _lock.enter_context(orders.open("w"))
    fcntl.flock(locked, fcntl.LOCK_EX)
    resource_tracker.ensure_running()
    others = set(psutil.Process().children())
    ensure_running()
    for started in set(psutil.Process().children()) - others:
        _untold.callback(started.kill)
    try:
        yield
    finally:
        dismiss()


def dismiss() -> None:
    """End a server that started early, and that nothing has asked for."""
    _untold.close()
    _lock.close()


def _prepare(*first: str) -> tuple[ForkServerContext, Path]:
    """The context, and the file that names the modules for the server to import after `first`."""
    if len(os.fsencode(usual := tempfile.gettempdir())) > _LONGEST_TMPDIR:
        _place_socket(usual)
    orders = Path(get_temp_dir(), "preload")
    os.environ.update(TDLENS_PRELOAD_FIRST=" ".join(first), TDLENS_PRELOAD_FILE=str(orders))
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["tdlens.fanout.preload"])
    return context, orders


def _place_socket(usual: str) -> None:
    """Have multiprocessing make its private folder, which it then keeps to, under a short path."""
    try:
        for folder in _SHORT_TMPDIRS:
            tempfile.tempdir = folder
            with suppress(OSError):
                get_temp_dir()
                return
    finally:
        tempfile.tempdir = usual
    raise UserError(
        f"TMPDIR is too long for a socket, and none of {', '.join(_SHORT_TMPDIRS)} is writable. "
        f"Set TMPDIR to a path of at most {_LONGEST_TMPDIR} bytes."
    )
