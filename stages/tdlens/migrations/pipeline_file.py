"""A project keeps the `dvc.yaml` of the release that made it, which may not watch all it should."""

from pathlib import Path

from ruamel.yaml import YAML

from tdlens.errors import UserError

_PATH = Path("dvc.yaml")
_GAMES, _SEEDS = "sizes.${item.size}.games", "sizes.${item.size}.seeds"


def require_watching(
    size: str, *, hypotheses: Path | None, as_written: bool, per_seed: bool, unclipped: bool
) -> None:
    """Refuse a file under which DVC would miss a change to what the parameters now use.

    `hypotheses` is their copy, if there are any. A size is `as_written` if it has no `per_game`,
    and neither inherits a key nor leaves one out.
    """
    if not _PATH.exists():
        return
    text, needed = _PATH.read_text("utf-8"), []
    if hypotheses:
        needed.append(("report", "deps", hypotheses.as_posix(), "`hypotheses`"))
    if _GAMES in text:  # The first release's watches a size's own keys, and not copies of them.
        if not as_written:
            raise UserError(
                f"Size `{size}` extends another, has `per_game` or leaves a key out, which this "
                f"{_PATH} cannot follow. Replace it with the one that `tdlens init` writes in "
                "a new folder. That recomputes nothing."
            )
        if per_seed:
            needed.append(("experts", "params", _SEEDS, "the seeds, under `expert.per_seed`"))
        if unclipped:
            needed.append(("experts", "params", "learning", "the rewards that experts learn"))
    stages = YAML(typ="safe").load(text)["stages"]
    for stage, key, entry, what in needed:
        if stage in stages and entry not in stages[stage].get(key, ()):
            raise UserError(
                f"DVC would not see a change to {what}. In {_PATH}, add `- {entry}` to the "
                f"`{key}` of the stage `{stage}`."
            )
