"""The counts that a job's memory or time grows with, and the most that each may be."""

from collections.abc import Iterator
from dataclasses import dataclass

from tdlens.learning.settings import Learning
from tdlens.probes.settings import Probing


@dataclass(frozen=True)
class Demand:
    what: str
    count: int
    most: int
    memory: int = 0
    """Bytes for each one counted, roughly."""
    disk: int = 0


def of_training(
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
        yield Demand(around + " × `classes`" * labels, outputs, 10**10, 20)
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
