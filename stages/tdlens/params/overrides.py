"""Values in the top-level sections that were edited, but that the active size overrides."""

from collections.abc import Iterator, Mapping
from typing import Any

from tdlens.expert.settings import Rainbow
from tdlens.params.limits import blocks, has_runs
from tdlens.rollouts.settings import Recording
from tdlens.runs import studies
from tdlens.settings import Settings

_LEFT_TO_SIZES = {
    *("network", "target_period", "gain_period", "phases", "gradient_centres", "feature_probes"),
    *("snapshot_update", "steps", "warmup", "buffer", "epsilon_steps", "evaluations"),
    *("held_out", "interference_probes", "churn_period", "capacity_probes"),
}
_RECIPE = ("network", "n_step", "lr", "update_period", "target_period", "warmup", "replay", "steps")
_RECIPES = {
    "data_efficient": ("small", 20, 1e-4, 1, 2000, 1600, 100_000, 100_000),
    "canonical": ("nature", 3, 6.25e-5, 4, 8000, 20_000, 1_000_000, 50_000_000),
    "parallel": ("small", 10, 7e-4, 8, 400, 1600, 100_000, 32_000),
    "minatar": ("grid", 3, 1e-3, 4, 500, 1000, 100_000, 40_000),
}


def _defaults(group: type[Settings], *without: str) -> dict[str, Any]:
    fields = zip(group.names(), group.model_fields.values(), strict=True)
    absent = {*_LEFT_TO_SIZES, *without}
    return {key: f.default for key, f in fields if key not in absent and not f.is_required()}


SHIPPED: dict[str, dict[str, Any]] = {
    **{name: _defaults(group, "evaluation_episodes") for name, group in studies.SECTIONS.items()},
    "rollouts": _defaults(Recording),
    "expert": _defaults(Rainbow) | {"per_seed": True},
    **{f"expert.recipes.{n}": dict(zip(_RECIPE, v, strict=True)) for n, v in _RECIPES.items()},
}
"""The sections of a new project. Sizes override these values by design, so they get no warning."""
SHIPPED["expert.recipes.parallel"] |= {"emulators": 8, "value_limit": 25}


def overridden(params: Mapping[str, Any]) -> Iterator[str]:
    size = params["size"]
    sized, here = params["sizes"][size], f"sizes.{size}"
    if sized["expert"] is not None:
        name = sized["expert"]["recipe"]
        recipe = (f"expert.recipes.{name}", params["expert"]["recipes"][name])
        common = {key: value for key, value in params["expert"].items() if key != "recipes"}
        own = (f"{here}.expert", sized["expert"])
        yield from _by_layers("expert", common, own, recipe)
        yield from _by_layers(*recipe, own)
    yield from _by_layers("rollouts", params["rollouts"], (f"{here}.rollouts", sized["rollouts"]))
    for section in studies.SECTIONS:
        yield from _by_layers(section, params[section], (f"{here}.runs", sized["runs"]))
        for key, value in _edited(section, params[section]).items():
            if key not in sized["runs"] and (where := _by_blocks(params, key, value)):
                yield (
                    f"`{section}.{key}` has no effect, since each block that reads it sets its "
                    f"own. Change it there, as in `{where}`."
                )


def _edited(section: str, values: Mapping[str, Any]) -> dict[str, Any]:
    shipped = SHIPPED.get(section, {})
    return {key: value for key, value in values.items() if shipped.get(key) != value}


def _by_layers(
    section: str, values: Mapping[str, Any], *layers: tuple[str, Mapping[str, Any]]
) -> Iterator[str]:
    """The first of `layers` that has a key decides its value."""
    for key, value in _edited(section, values).items():
        where, winner = next(((w, layer[key]) for w, layer in layers if key in layer), ("", value))
        if winner != value:
            yield (
                f"`{section}.{key}` has no effect, since `{where}.{key}` overrides it with "
                f"{winner}. Change it there."
            )


def _by_blocks(params: Mapping[str, Any], key: str, value: Any) -> str:
    """The first block that reads the key, if all that do give it other values."""
    size, readers = params["size"], []
    base, games = studies.defaults(params, size), params["sizes"][size]["games"]
    for where, block in blocks(params, size, params["studies"]):
        conditions = studies.conditions(block, base) if has_runs(block, games) else ()
        if read := [condition.values[key] for condition in conditions if key in condition.values]:
            if value in read:
                return ""
            readers.append(where)
    return readers[0] if readers else ""
