"""A script: make a user's expert, ask it about one state, and print the files that it read.

Its arguments are the expert's import path, and its game's settings as JSON.
"""

import json
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from tdlens import plugins
from tdlens.envs.games import open_game
from tdlens.envs.generators import import_plugins
from tdlens.envs.play import play
from tdlens.envs.settings import Game
from tdlens.errors import UserError
from tdlens.expert.policy import OwnPolicy

_NOT_THEIRS = (
    *("<", "/proc/", "/sys/", "/dev/", "/etc/", os.path.realpath(sys.executable)),
    *(f"{folder}/" for folder in (sysconfig.get_path("stdlib"), Path(__file__).parents[1])),
)
_CODE = (".py", ".pyc", ".so")


@cache
def _is_users(file: str) -> bool:
    return not (file.startswith(_NOT_THEIRS) or "site-packages" in file or "dist-packages" in file)


def _is_importing_library(frame: FrameType | None) -> bool:
    """What a library reads as it is imported, such as a cache of fonts, is not the expert's."""
    while frame:
        code = frame.f_code
        if code.co_name == "<module>" and code.co_filename != __file__:
            return not _is_users(code.co_filename)
        frame = frame.f_back
    return False


class _Watch:
    """Python announces each file that it opens, but compiled libraries such as safetensors do not.

    So a path that the user's code hands to any Python function counts as read too.
    """

    def __init__(self) -> None:
        self._on = False
        self._read: dict[str, None] = {}
        self._written: set[str] = set()
        self._searched: set[str] = set()
        """The user's code, and the folders that it listed."""
        sys.addaudithook(self._event)

    @contextmanager
    def on(self) -> Iterator[None]:
        self._on = True
        sys.settrace(self._call)
        try:
            yield
        finally:
            sys.settrace(None)
            self._on = False

    def _event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._on or event not in ("open", "os.listdir", "os.scandir"):
            return
        if not isinstance(arguments[0], str | Path) or _is_importing_library(sys._getframe()):
            return
        path = os.path.abspath(arguments[0])  # noqa: PTH100
        if event != "open":
            self._searched.add(path)
        elif arguments[2] & (os.O_WRONLY | os.O_CREAT):
            self._written.add(path)
        else:
            self._read[path] = None

    def _call(self, frame: FrameType, event: str, argument: object) -> None:
        if frame.f_back and _is_users(caller := frame.f_back.f_code.co_filename):
            self._searched.add(caller)
            self.handed(frame.f_locals.values())

    def handed(self, values: Iterable[object]) -> None:
        for value in values:
            # A path object that is still being built has no text yet.
            if isinstance(value, str) or (isinstance(value, Path) and hasattr(value, "parts")):
                self._read[os.path.abspath(value)] = None  # noqa: PTH100

    def found(self) -> dict[str, list[str]]:
        data = [path for path in self._read if _is_users(path) and not path.endswith(_CODE)]
        files = [path for path in data if path not in self._written and os.path.isfile(path)]  # noqa: PTH113
        return {"files": files, "searched": sorted(filter(_is_users, self._searched))}


def main(expert: str, game: Game) -> None:
    watch = _Watch()
    watch.handed(plugins.parse(expert)[2].values())
    with plugins.blamed_on(f"own_games.{game.game}"):
        with watch.on():
            import_plugins({"expert": expert})
        env = open_game(game)
        _, stack = next(play(env, 0, 0.0))
        with watch.on():
            OwnPolicy(expert, game.game, env.actions)(stack)
    print(f"\n{json.dumps(watch.found())}")


if __name__ == "__main__":
    try:
        main(sys.argv[1], Game.pick(json.loads(sys.argv[2])))
    except UserError as error:
        sys.exit(str(error))
