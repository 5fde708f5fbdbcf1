"""The versions of the libraries that results depend on."""

import platform
from functools import cache
from importlib.metadata import distributions

_LIBRARIES = ("tdlens", "ale-py", "gymnasium", "h5py", "numpy", "polars", "torch")


@cache
def library_versions() -> dict[str, str]:
    """Of those that are installed: tdlens itself may run straight from a clone."""
    found = {name: next(iter(distributions(name=name)), None) for name in _LIBRARIES}
    return {"python": platform.python_version()} | {n: d.version for n, d in found.items() if d}
