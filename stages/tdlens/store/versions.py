"""The versions of the libraries that results depend on."""

import platform
from functools import cache
from importlib.metadata import version

_LIBRARIES = ("tdlens", "ale-py", "gymnasium", "h5py", "numpy", "polars", "torch")


@cache
def library_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}
