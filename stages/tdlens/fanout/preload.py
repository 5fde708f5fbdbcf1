"""What the fork server runs as it starts. Nothing else imports this; `server.py` sets it up."""

import fcntl
import gc
import os
from contextlib import suppress
from importlib import import_module
from pathlib import Path


def _import(names: str) -> None:
    for name in names.split():
        with suppress(ImportError):  # The worker that needs it reports that.
            import_module(name)


gc.disable()
_import(os.environ["TDLENS_PRELOAD_FIRST"])
with Path(os.environ["TDLENS_PRELOAD_FILE"]).open() as _orders:
    fcntl.flock(_orders, fcntl.LOCK_SH)
    _import(_orders.read())
# A worker's collections would visit every imported object, and so copy the pages that it shares.
gc.freeze()
gc.enable()
