"""What each stage reads of the active size, as files that DVC watches.

DVC cannot follow `extends`, so `dvc.yaml` depends on these files, and not on the size's keys.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tdlens.expert.settings import experts_of, unclipped_games

FOLDER = Path("data", ".checked")


def size_inputs(params: Mapping[str, Any], size: str) -> dict[Path, dict[str, Any]]:
    sized = params["sizes"][size]

    def keys(*names: str) -> dict[str, Any]:
        read = {name: sized[name] for name in ("games", "seeds", *names)}
        if "per_game" in sized:
            read["per_game"] = {
                game: {name: entry[name] for name in names if name in entry}
                for game, entry in sized["per_game"].items()
            }
        return read

    # Unless each seed has its own expert, a new seed is nothing to that stage.
    shared = all(name == game for name, (game, _) in experts_of(params, size).items())
    experts = keys("expert") | ({"seeds": [0]} if shared else {})
    if games := unclipped_games(params, size):
        experts["unclipped"] = games
    parts = {"experts": experts, "rollouts": keys("expert", "rollouts"), "report": sized}
    for study, blocks in sized["studies"].items():
        parts[f"runs/{study}"] = keys("rollouts", "runs") | {"studies": {study: blocks}}
    return {FOLDER / size / f"{name}.json": part for name, part in parts.items()}


def write_inputs(params: Mapping[str, Any], size: str) -> None:
    """Stages write them too, so that DVC records what a stage read after an edit in mid-run."""
    for path, part in size_inputs(params, size).items():
        text = json.dumps(part, indent=1) + "\n"
        if not path.exists() or path.read_bytes() != text.encode():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
