"""A project keeps its own `dvc.yaml`, which must track all that its `params.yaml` now uses."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from tdlens.errors import UserError
from tdlens.expert.settings import experts_of, unclipped_games
from tdlens.params.reading import PATH, read_yaml
from tdlens.project.inputs import FOLDER

HYPOTHESES = FOLDER / "hypotheses.json"
"""The report depends on this copy. DVC refuses to track a key that a file may lack."""
_PIPELINE = Path("dvc.yaml")
_GAMES, _SEEDS = "sizes.${item.size}.games", "sizes.${item.size}.seeds"


def tie_check_to_stamps() -> None:
    """A project's own `check` may not depend on the code. It also runs when its output changes."""
    shutil.copytree(Path("stages", "installed"), FOLDER / "installed", dirs_exist_ok=True)


def track(params: Mapping[str, Any]) -> None:
    HYPOTHESES.write_text(json.dumps(params.get("hypotheses") or {}), "utf-8")
    needed = []
    if params.get("hypotheses"):
        needed.append(("report", "deps", HYPOTHESES.as_posix(), "`hypotheses`"))
    if _PIPELINE.exists() and _GAMES in _PIPELINE.read_text("utf-8"):
        # Such a file watches the size's own keys, and not the copies that `inputs` writes.
        size = params["size"]
        sized = params["sizes"][size]
        if read_yaml(PATH)[0]["sizes"][size] != sized or "per_game" in sized:
            raise UserError(
                f"Size `{size}` extends another, has `per_game` or leaves a key out, which this "
                f"{_PIPELINE} cannot follow. Replace it with the one that `tdlens init` writes in "
                "a new folder. That recomputes nothing."
            )
        if set(experts_of(params, size)) - set(params["sizes"][size]["games"]):
            needed.append(("experts", "params", _SEEDS, "the seeds, under `expert.per_seed`"))
        if unclipped_games(params, size):
            needed.append(("experts", "params", "learning", "the rewards that experts learn"))
    stages = YAML(typ="safe").load(_PIPELINE)["stages"] if needed and _PIPELINE.exists() else {}
    for stage, key, entry, what in needed:
        if stage in stages and entry not in stages[stage].get(key, ()):
            raise UserError(
                f"DVC would not see a change to {what}. In {_PIPELINE}, add `- {entry}` to the "
                f"`{key}` of the stage `{stage}`."
            )
