"""Registering MinAtar's games without its plotting libraries, which take over a second to load."""

import sys
from importlib import import_module
from types import ModuleType
from typing import Any


class _Deferred(ModuleType):
    """Stands for a module, and imports it when it is first used. So rendering still works."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(import_module(self.__name__), name)


def register() -> None:
    absent = {name: _Deferred(name) for name in {"seaborn", "matplotlib"} - sys.modules.keys()}
    if "matplotlib" in absent:
        parts = {part: _Deferred(f"matplotlib.{part}") for part in ("pyplot", "colors")}
        vars(absent["matplotlib"]).update(parts)
    sys.modules.update(absent)
    try:
        games = import_module("minatar.gym")
    finally:
        for name in absent:
            del sys.modules[name]
    games.register_envs()
