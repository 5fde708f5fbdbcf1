"""`stages/imports.yaml`: how DVC sees the code that plug-ins import from outside their folder.

Stages depend on this file. While it lists any such code, its `watched` gives `dvc.yaml` a stage
that always runs, and writes it afresh. Without any, `dvc status` can say that all is up to date.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tdlens import plugins
from tdlens.envs.settings import own_game
from tdlens.keys.code import Source
from tdlens.keys.helpers import helpers
from tdlens.runs.studies import expand

PATH = Path("stages", "imports.yaml")
_HEAD = "# What your plug-ins import from outside their folder. tdlens writes it; commit it.\n"


def imported(params: Mapping[str, Any]) -> dict[str, str]:
    """A digest of each helper of the present size's plug-ins."""
    size = params["size"]
    users = [own_game(params, game).plain() for game in params["sizes"][size]["games"]]
    users += [r.condition.values for s in params["studies"] for r in expand(params, size, s)]
    named = {plugins.parse(path)[0] for user in users for path in plugins.named_in(user)}
    return helpers(Source(), sorted(named))


def write_imports(params: Mapping[str, Any]) -> None:
    """A project that `tdlens init` made has no such file: its stamps hold the digests."""
    if PATH.exists():
        found = imported(params)
        watched = ["helpers"] if found else []
        text = f"{_HEAD}watched: {json.dumps(watched)}\nhelpers: {json.dumps(found)}\n"
        PATH.write_text(text, encoding="utf-8")
