"""What each stage reads of the active size, as files that DVC watches.

DVC cannot follow `extends`, so `dvc.yaml` depends on these files, and not on the size's keys.
"""

import json
from pathlib import Path

from tdlens.migrations.pipeline_file import require_watching
from tdlens.params.games import experts_of, unclipped_games
from tdlens.params.reading import PATH, read_yaml
from tdlens.params.schema import Params
from tdlens.settings import Values

FOLDER = Path("data", ".checked")
HYPOTHESES = FOLDER / "hypotheses.json"
"""The report depends on this copy. DVC refuses to track a key that a file may lack."""


def size_inputs(params: Params, size: str) -> dict[Path, Values]:
    whole = params.sizes[size].written()

    def keys(*names: str) -> Values:
        read = {name: whole[name] for name in ("games", "seeds", *names)}
        if "per_game" in whole:
            read["per_game"] = {
                game: {name: entry[name] for name in names if name in entry}
                for game, entry in whole["per_game"].items()
            }
        return read

    # Unless each seed has its own expert, a new seed is nothing to that stage.
    shared = all(name == game for name, (game, _) in experts_of(params, size).items())
    experts = keys("expert") | ({"seeds": [0]} if shared else {})
    if games := unclipped_games(params, size):
        experts["unclipped"] = games
    parts = {"experts": experts, "rollouts": keys("expert", "rollouts"), "report": whole}
    for study, blocks in whole["studies"].items():
        parts[f"runs/{study}"] = keys("rollouts", "runs") | {"studies": {study: blocks}}
    return {FOLDER / size / f"{name}.json": part for name, part in parts.items()}


def write_inputs(params: Params, size: str) -> None:
    """Stages write them too, so that DVC records what a stage read after an edit in mid-run."""
    for path, part in size_inputs(params, size).items():
        text = json.dumps(part, indent=1) + "\n"
        if not path.exists() or path.read_bytes() != text.encode():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")


def track(params: Params) -> None:
    """Copy the hypotheses, and see that the project's own `dvc.yaml` watches all that is used."""
    HYPOTHESES.write_text(json.dumps(params.written().get("hypotheses") or {}), "utf-8")
    size, sized = params.size, params.sizes[params.size]
    require_watching(
        size,
        hypotheses=HYPOTHESES if params.hypotheses else None,
        as_written=read_yaml(PATH)[0]["sizes"][size] == sized.written() and not sized.per_game,
        per_seed=not experts_of(params, size).keys() <= set(sized.games),
        unclipped=bool(unclipped_games(params, size)),
    )
