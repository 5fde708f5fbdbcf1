"""Making a Gymnasium environment from an id, whichever package registers it, or from a plug-in."""

from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from typing import Any

import gymnasium

from tdlens import plugins
from tdlens.envs import minatar
from tdlens.envs.settings import MINATAR


def maker(name: str, limit: int | None) -> Callable[[], Any]:
    """`limit` replaces the time limit that an id is registered with."""
    make = plugins.load(name) if plugins.is_plugin(name) else partial(gymnasium.make, name)
    if plugins.is_plugin(name) and not plugins.is_id(name):
        return make
    if (identifier := make.args[0]) not in gymnasium.registry:
        _register(identifier)
    return partial(make, max_episode_steps=limit, disable_env_checker=True)


def _register(identifier: str) -> None:
    """Packages announce their ids by an entry point, which Gymnasium no longer reads."""
    if identifier.startswith(MINATAR):
        minatar.register()
        return
    namespace = identifier.rpartition("/")[0] or "__root__"
    for point in entry_points(group="gymnasium.envs", name=namespace):
        point.load()()
