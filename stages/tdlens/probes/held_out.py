"""What a network has learnt about episodes that it never trained on."""

from typing import Any

import numpy as np

from tdlens.learning.models import evaluate
from tdlens.learning.objective import Bootstrapped, Objective
from tdlens.learning.protocols import Batch, EpisodeData, Model
from tdlens.probes.base import Periodic, apart
from tdlens.probes.settings import Probing
from tdlens.seeding import stream


def less_group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """What is left of `values` after the best prediction from `groups` alone."""
    means = np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)
    return values - means[groups]


def foresight(
    data: EpisodeData, rows: np.ndarray, values: np.ndarray, columns: np.ndarray
) -> float:
    """The correlation of the reward with the drop in value, Q(s, a) − γ·Q(s′, a′).

    `values` are Q(s, a) of `rows`, and `columns` their actions. Each action's mean value is taken
    off first. Otherwise a constant would score 1 wherever the reward comes at an episode's end.
    """
    known = np.full(data.capacity, np.nan)
    known[rows] = less_group_means(values, columns)
    discounts = data.discount[rows]
    drops = known[rows] - np.where(discounts > 0, discounts * known[data.after(rows)], 0)
    # A step that the time limit cut has no a′.
    drops, rewards = (array[~np.isnan(drops)] for array in (drops, data.reward[rows]))
    if len(drops) < 2 or not np.ptp(rewards):
        return float("nan")
    varies = drops.std() > 1e-6 * np.abs(values).max()
    return float(np.corrcoef(drops, rewards)[0, 1]) if varies else 0.0


class HeldOut(Periodic):
    """The run's loss there and on D*, its squared error there, and its foresight."""

    trace = "held_out"
    objective: Objective

    @staticmethod
    def wanted(model: Model, settings: Probing) -> bool:
        return "held_out" in model.objective.data.extras

    def count(self) -> int:
        return self.settings.held_out_probes

    def before(self, update: int, batch: Batch) -> None:
        if update == 1:
            self.record(0)

    def measure(self, update: int) -> list[dict[str, Any]]:
        network, other = self.learner.network, self.data.extras["held_out"]
        rows = np.flatnonzero(other.usable)
        with apart(self.data.device):
            objective = self.objective.on_other_data(other, network)
            targets = np.full(len(rows), np.nan)
            scored = objective.trainable()[rows]
            targets[scored] = objective.targets(rows[scored])
        columns = objective.columns(rows)
        predictions, (losses,) = self.scores(evaluate(network, other, rows), columns, targets[None])
        if not (scored.any() and np.isfinite(predictions).all()):
            return []
        trained = np.flatnonzero(self.objective.trainable())
        trained = stream(self.seed, "training loss").permutation(trained)[: len(rows)]
        loss = float(losses[scored].mean())
        training = float(self.score(trained, self.objective.targets(trained)[None]).losses.mean())
        row = {
            "loss": loss,
            "training_loss": training,
            "gap": loss - training,
            "error": float(np.mean((predictions - targets)[scored] ** 2)),
            "action_error": float(np.mean(less_group_means(targets[scored], columns[scored]) ** 2)),
            "foresight": foresight(other, rows, predictions, columns),
            "bootstrapped": isinstance(objective, Bootstrapped),
            "count": len(rows),
        }
        return [row]
