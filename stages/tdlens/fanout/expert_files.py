"""The files that a user's expert loads. They are inputs of its jobs, and count by their contents.

Only running the expert tells which they are, so it is made once, in a process of its own.
"""

import json
import os
import subprocess
import sys
from dataclasses import dataclass, field
from pathlib import Path

from tdlens import plugins
from tdlens.envs.settings import Game
from tdlens.errors import UserError
from tdlens.keys.code import PLUGIN_DATA, Stamps, stamp, untouched
from tdlens.keys.contents import contents
from tdlens.keys.identity import ARGUMENT
from tdlens.settings import Values
from tdlens.store.records import fingerprint

CHANGED = "the files that their expert loads changed, or were not part of their keys"


@dataclass(frozen=True)
class ExpertFiles:
    inputs: dict[str, str] = field(default_factory=dict)
    """Digests. None is named by a path, so a file may move."""
    stamps: Stamps = field(default_factory=dict)
    """Of all that decides the digests."""


_known: dict[tuple[Path, str, str], ExpertFiles] = {}


def expert_files(settings: Values) -> ExpertFiles:
    """Of the `expert` that these settings name, on their game. Without one, there are none."""
    if not plugins.is_plugin(expert := settings.get("expert", "")):
        return ExpertFiles()
    game = json.dumps(Game.pick(settings).relevant())
    case = Path.cwd(), expert, game
    if case not in _known or not untouched(_known[case].stamps):
        _known[case] = _watch(expert, game)
    return _known[case]


def _watch(expert: str, game: str) -> ExpertFiles:
    command = [sys.executable, "-P", "-m", "tdlens.expert.watch_loading", expert, game]
    search = os.pathsep.join(sys.path)
    ran = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": search}
    )
    if ran.returncode:
        raise UserError(ran.stderr.strip().rpartition("\n")[2] or f"Making `{expert}` failed.")
    found = json.loads(ran.stdout.splitlines()[-1])
    files = [Path(file) for file in found["files"]]
    watched = [*files, *(file.parent for file in files), *map(Path, found["searched"])]
    stamps = {path: stamp(path) for path in watched}
    # The plug-ins' own data is part of their code's digest.
    outside = [file for file in files if not file.is_relative_to(PLUGIN_DATA.absolute())]
    return ExpertFiles(_inputs(expert, {file: contents(file) for file in outside}), stamps)


def _inputs(expert: str, digests: dict[Path, str]) -> dict[str, str]:
    """One for each argument that leads to files, and one for all other files, as they were read."""
    inputs, others = {}, dict(digests)
    for name, value in plugins.parse(expert)[2].items():
        if not (isinstance(value, str) and value):
            continue
        place = Path(os.path.abspath(Path(value).expanduser()))  # noqa: PTH100
        if led := [
            file for file in digests if place in (file.with_suffix(""), file, *file.parents)
        ]:
            within = [os.path.relpath(f, place) if place in f.parents else "" for f in led]
            inputs[f"{ARGUMENT}{name}"] = fingerprint([within, [digests[file] for file in led]])
            others = {file: digest for file, digest in others.items() if file not in led}
    if others:
        inputs["expert's files"] = fingerprint(list(others.values()))
    return inputs
