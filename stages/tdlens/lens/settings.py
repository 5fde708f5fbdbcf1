"""A Lens's plain settings, and its defaults, which keep its cost to a share of training's."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from tdlens.errors import UserError
from tdlens.migrations.settings import earlier_forms
from tdlens.probes.settings import Probing
from tdlens.settings import Count, Probability, Settings, Whole, explained, suggest

SHORT = 1000
"""A run of fewer updates is measured in full: a sample of it would be too small."""
FIRST_STRETCH = 5000
"""Without `updates`, probes are planned for so many, and then for one further stretch at a time."""
_LONGEST_STRETCH = 20_000


class Run(Settings):
    updates: Count | None = None
    gamma: Probability = 0.99
    seed: Whole = 0
    label: str = "run"
    game: str = "data"
    critic: Whole | None = None
    n_step: Annotated[Count, Field(le=1000)] = 1
    quantiles: Whole = 0


class LensProbing(Probing):
    delta_share: Annotated[float, Field(gt=0, le=1)] = 1.0


def _plain(values: Mapping[str, Any]) -> dict[str, Any]:
    """NumPy's numbers as Python's."""
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}


def require_known(keys: Iterable[str], arguments: Iterable[str]) -> None:
    """A mistyped argument arrives among the probes' keys."""
    for key in keys:
        if key not in (known := LensProbing.names()):
            raise UserError(f"Lens: unknown key `{key}`. {suggest(key, [*arguments, *known])}")


def run_of(values: Mapping[str, Any]) -> Run:
    with explained("Lens"):
        return Run.model_validate(_plain(values))


def probing_for(updates: int, chosen: Mapping[str, Any]) -> LensProbing:
    """The defaults for a run of this length, under the user's choices."""
    period = min(500, max(1 if updates < SHORT else 100, updates // 50))
    often: dict[str, Any] = {"gain_period": period, "snapshot_update": 0}
    often |= {"churn_period": _plain(chosen).get("gain_period") or period}
    often |= {"feature_probes": 20, "phases": 20, "interference_probes": 20}
    often |= {
        "interference_samples": 64,
        "fixed_states": 512 if chosen.get("capacity_probes") else 128,
    }
    if updates >= SHORT:
        often |= {"gain_samples": period // 25, "delta_share": 1 / 8}
        often |= dict.fromkeys(
            ("feature_probes", "interference_probes"), min(20, max(5, updates // 1000))
        )
    with explained("Lens"):
        return LensProbing.model_validate(often | _plain(chosen))


def next_end(end: int, first: int) -> int:
    """Each stretch is as long as all before it, up to a limit."""
    return end + min(end, max(first, _LONGEST_STRETCH))


def recorded(run: Run, probing: LensProbing) -> dict[str, Any]:
    """As in the pipeline's records, a newer setting is left out while it has its default."""
    newer = {"critic": None, "n_step": 1, "quantiles": 0, "delta_share": 1.0}
    values = run.plain() | earlier_forms(probing.plain())[0]
    return {key: value for key, value in values.items() if key not in newer or value != newer[key]}
