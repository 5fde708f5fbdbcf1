"""The versions of the libraries that results depend on."""

import platform
from importlib.metadata import version

_LIBRARIES = ("tdlens", "ale-py", "gymnasium", "h5py", "numpy", "polars", "torch")


def library_versions() -> dict[str, str]:
    return {"python": platform.python_version(), **{name: version(name) for name in _LIBRARIES}}
