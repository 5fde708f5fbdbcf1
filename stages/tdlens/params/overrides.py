"""Values in the top-level sections that were edited, but that the active size overrides."""

from collections.abc import Iterator, Mapping
from typing import Any

from tdlens.expert.settings import Rainbow
from tdlens.params.games import on_game, place_of
from tdlens.params.limits import blocks
from tdlens.params.schema import SECTIONS, Params
from tdlens.params.studies import conditions
from tdlens.probes.settings import LEFT_TO_SIZES
from tdlens.rollouts.settings import Recording
from tdlens.settings import Settings, Values

_LEFT_TO_SIZES = {
    *("network", "target_period", "steps", "warmup", "buffer", "epsilon_steps", "evaluations"),
    *("held_out", *LEFT_TO_SIZES),
}
_RECIPE = ("network", "n_step", "lr", "update_period", "target_period", "warmup", "replay", "steps")
_RECIPES = {
    "data_efficient": ("small", 20, 1e-4, 1, 2000, 1600, 100_000, 100_000),
    "canonical": ("nature", 3, 6.25e-5, 4, 8000, 20_000, 1_000_000, 50_000_000),
    "minatar": ("grid", 3, 1e-3, 4, 500, 1000, 100_000, 40_000),
}


def _defaults(group: type[Settings], *without: str) -> Values:
    return {k: v for k, v in group.defaults().items() if k not in {*_LEFT_TO_SIZES, *without}}


SHIPPED: dict[str, Values] = {
    **{name: _defaults(group, "evaluation_episodes") for name, group in SECTIONS.items()},
    "rollouts": _defaults(Recording),
    "expert": _defaults(Rainbow) | {"per_seed": True},
    **{f"expert.recipes.{n}": dict(zip(_RECIPE, v, strict=True)) for n, v in _RECIPES.items()},
}
"""The sections of a new project. Sizes override these values by design, so they get no warning."""


def overridden(params: Params) -> Iterator[str]:
    """A value that any of the size's games takes has an effect."""
    fates: dict[str, list[str]] = {}
    for game in params.sizes[params.size].games:
        for name, reason in _fates(params, game):
            fates.setdefault(name, []).append(reason)
    for name, reasons in fates.items():
        if all(reasons):
            yield f"`{name}` has no effect, since {reasons[0]}"


def _fates(params: Params, game: str) -> Iterator[tuple[str, str]]:
    """Each edited value, with why it has no effect on this game; or with nothing, if it has."""
    size = params.size
    seen = on_game(sized := params.sizes[size], game)

    def sets(section: str) -> dict[str, tuple[str, Any]]:
        return {
            key: (f"sizes.{size}.{place_of(sized, game, section, key)}", value)
            for key, value in getattr(seen, section).items()
        }

    if sized.expert is not None and seen.expert is not None:
        name = seen.expert["recipe"]
        where, recipe = f"expert.recipes.{name}", params.expert["recipes"][name]
        common = {key: value for key, value in params.expert.items() if key != "recipes"}
        by_recipe = {key: (where, value) for key, value in recipe.items()}
        yield from _beneath("expert", common, by_recipe | sets("expert"))
        if where in SHIPPED:  # Of any other recipe, nothing tells which values were edited.
            yield from _beneath(where, recipe, sets("expert"))
    yield from _beneath("rollouts", params.rollouts.written(), sets("rollouts"))
    for section in SECTIONS:
        written = getattr(params, section).written()
        for name, reason in _beneath(section, written, sets("runs")):
            key = name.partition(".")[2]
            if key not in seen.runs and (where := _by_blocks(params, key, written[key])):
                reason = f"each block that reads it sets its own. Change it there, as in `{where}`."
            yield name, reason


def _beneath(
    section: str, values: Values, winners: Mapping[str, tuple[str, Any]]
) -> Iterator[tuple[str, str]]:
    """`winners` has the place and the value of each key that is set further on."""
    shipped = SHIPPED.get(section, {})
    for key, value in values.items():
        if shipped.get(key) != value:
            where, winner = winners.get(key, ("", value))
            reason = f"`{where}.{key}` overrides it with {winner}. Change it there."
            yield f"{section}.{key}", "" if winner == value else reason


def _by_blocks(params: Params, key: str, value: Any) -> str:
    """The first block that reads the key, if all that do give it other values."""
    size, readers = params.size, []
    for where, block in blocks(params, size, params.studies):
        running = [one for one in conditions(params, size, block) if one.games]
        if read := [condition.values[key] for condition in running if key in condition.values]:
            if value in read:
                return ""
            readers.append(where)
    return readers[0] if readers else ""
