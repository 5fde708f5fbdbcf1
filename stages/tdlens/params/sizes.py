"""A size as the stages see it: with what it inherits, and with an expert only if it needs one."""

from typing import Any

from tdlens.params.games import on_game, own_game
from tdlens.params.reading import at
from tdlens.params.schema import Params, Size
from tdlens.settings import Values, suggest


def inherited(sizes: Values, name: str, heirs: tuple[str, ...] = ()) -> Any:
    """A size over the one that it `extends`. Mappings are merged key by key; the rest replaces.

    Anything malformed is passed on as it is, for the checks to name.
    """
    if not isinstance(size := sizes[name], dict) or "extends" not in size:
        return size
    own = dict(size)
    with at(f"sizes.{name}.extends"):
        if not isinstance(parent := own.pop("extends"), str) or parent not in sizes:
            raise ValueError(f"unknown size `{parent}`. {suggest(parent, map(str, sizes))}")
        if parent in (line := (*heirs, name)):
            raise ValueError(f"sizes extend each other in a circle: {' → '.join([*line, parent])}.")
        if len(line) > 50:
            raise ValueError("a line of sizes that extend each other may be at most 50 long.")
    if not isinstance(base := inherited(sizes, parent, line), dict):
        return base
    if isinstance(entries := base.get("per_game"), dict):
        base = base | {"per_game": {game: _under(entry, own) for game, entry in entries.items()}}
    return _merged(base, own)


def _under(entry: Any, own: Values) -> Any:
    """An inherited entry of `per_game` gives way to what the heir sets for all games."""
    if not isinstance(entry, dict):
        return entry
    sections = {name: own[name] for name in entry if isinstance(own.get(name), dict)}
    fresh = {name: section for name, section in sections.items() if "recipe" in section}
    return _merged(entry, sections) | fresh


def _merged(base: Any, own: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(own, dict)):
        return own
    return base | {key: _merged(base.get(key), value) for key, value in own.items()}


def played_offline(params: Params, size: Size) -> list[str]:
    """The games on which a study that is switched on needs an expert's play."""
    blocks = (block for study in params.studies for block in size.studies.get(study, ()))
    offline = (block for block in blocks if block.source == "offline")
    games = dict.fromkeys(game for block in offline for game in block.among(size.games))
    return [game for game in games if not own_game(params, game).imported]


def settle_expert(params: Params, size: Size, written: Values) -> Values | None:
    """A checked size's `expert`, or None if it trains none and records no D*.

    A size that names one itself, as `written`, always has it: the expert's scores are a result too.
    """
    names_one = any(part.get("expert") for part in (written, *written.get("per_game", {}).values()))
    if not (games := played_offline(params, size)) and not names_one:
        return None
    for game in games:
        if (
            "steps" not in params.rollouts.written() | on_game(size, game).rollouts
            and not names_one
        ):
            raise ValueError(
                "its offline runs need D*. Add `rollouts: {steps: 10000}`, or the like."
            )
    if size.expert is not None:
        return size.expert
    for game in size.games if names_one else games:
        own = own_game(params, game)
        if on_game(size, game).expert is None and not (own.expert or own.imported):
            raise ValueError(
                f"its offline runs on {game} need an expert. Add `expert: {{recipe: …}}`, or "
                "give every block `source: online`."
            )
    return {"recipe": next(iter(params.expert["recipes"]))}
