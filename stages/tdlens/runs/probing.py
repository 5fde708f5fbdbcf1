"""All that planning knows of single probes: when their keys matter, and what they demand."""

from collections.abc import Iterator
from dataclasses import dataclass

from tdlens.learning.settings import Learning
from tdlens.probes.settings import Probing
from tdlens.settings import Values

SWITCHES = (
    *("gain_period", "distance_period", "gradient_pairs", "feature_probes"),
    *("interference_probes", "churn_period", "capacity_probes"),
)
"""Each turns a probe off at 0."""
SMALLEST = {
    **{"window": 1, "single_after": 0, "feature_states": 8, "gradient_centres": 1},
    **{"interference_samples": 4, "capacity_steps": 1, "fixed_states": 8},
}
"""For a trial of two updates."""


def matters(values: Values) -> dict[str, bool]:
    """For each key of the probes that only some runs read, whether this one does."""
    fits_values = values["objective"] != "random_labels"
    return {
        "distance_samples": values["distance_period"] > 0,
        "gradient_centres": values["gradient_pairs"] > 0,
        "interference_probes": fits_values,
        "interference_samples": fits_values and values["interference_probes"] > 0,
        "churn_period": fits_values,
        "capacity_steps": values["capacity_probes"] > 0,
        "fixed_states": values["capacity_probes"] > 0 or values["churn_period"] > 0,
    }


@dataclass(frozen=True)
class Demand:
    """A count that a job's memory or time grows with, and the most that it may be."""

    what: str
    count: int
    most: int
    memory: int = 0
    """Bytes for each one counted, roughly."""
    disk: int = 0


def demands(
    learning: Learning, probes: Probing, updates: int, total: str = "`updates`"
) -> Iterator[Demand]:
    """`total` says how the number of updates follows from the settings."""
    offsets, batch = 2 * probes.window + 1, learning.batch_size
    labels = learning.objective == "random_labels"
    if period := probes.gain_period:
        # Each makes six rows of the gain table, and a table holds fewer than 2³² rows.
        cells = -(-updates // period) * (offsets + 1)
        yield Demand(f"{total} / `gain_period` × (2 × `window` + 2)", cells, 7 * 10**8, 300, 40)
        outputs = batch * (offsets + probes.baseline_samples) * (learning.classes if labels else 1)
        around = "`batch_size` × (2 × `window` + 1 + `baseline_samples`)"
        yield Demand(f"{around} × `classes`" if labels else around, outputs, 10**10, 20)
        waiting = min(probes.lasting_lag, updates) // period * batch
        yield Demand("`lasting_lag` / `gain_period` × `batch_size`", waiting, 10**9, 250)
    if period := probes.distance_period:
        yield Demand(f"{total} / `distance_period`", updates // period, 10**9, 150)
    if pairs := probes.gradient_pairs:
        yield Demand("`gradient_pairs`", pairs, 10**9, 50)
        cosines = probes.gradient_centres * offsets
        yield Demand("`gradient_centres` × (2 × `window` + 1)", cosines, 10**9, 40)
    # At most one is made at each update.
    count = probes.feature_probes
    yield Demand("`feature_probes`", count, 10**9, 600 * min(updates, count) // max(1, count))
    for key in ("interference_probes", "capacity_probes"):
        yield Demand(f"`{key}`", getattr(probes, key), 10**6)
    if period := probes.churn_period:
        yield Demand(f"{total} / `churn_period`", updates // period, 10**9, 400)
    yield Demand(total, updates, 10**10)
