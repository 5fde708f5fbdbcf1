"""Gain on random transitions, by their distance from the nearest state of the minibatch."""

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F

from tdlens.learning.models import input_chunks
from tdlens.learning.objective import Bootstrapped
from tdlens.learning.protocols import Batch, Model, Update, require
from tdlens.probes.base import Probe, jittered
from tdlens.probes.settings import BURN_IN, Probing
from tdlens.seeding import stream

EDGES = {
    "ram": [0, *(2 ** (half / 2) for half in range(6, 27)), np.inf],
    "value": [0, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 1, 2, np.inf],
    "feature": [0, 1e-4, 3e-4, 1e-3, 3e-3, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, np.inf],
}


class GainByDistance(Probe):
    """`step` gain under the `td` scoring, by L1 distance of RAM, of value, and feature cosine."""

    saved = ("sums", "settled")
    saved_later = ("settled",)
    needs = ("ram",)

    @staticmethod
    def wanted(model: Model, settings: Probing) -> bool:
        maze = "maze" in model.objective.data.extras
        return settings.distance_period > 0 and model.objective.regression and not maze

    def __init__(self, learner: Model, settings: Probing, total: int) -> None:
        super().__init__(learner, settings, total)
        self.times = jittered(total, settings.distance_period, self.seed, "distance")
        if not isinstance(self.objective, Bootstrapped):
            require(self.data, ["expert_values"], "Gain by distance under fixed targets")
        self.sums = tuple(torch.zeros((3, len(e) - 1), dtype=torch.float64) for e in EDGES.values())
        """For each metric and bin: the count, and the sums of gain and distance."""
        self.settled = tuple(torch.zeros_like(sums) for sums in self.sums)
        """The same after the burn-in."""

    def before(self, update: int, batch: Batch) -> None:
        if update not in self.times:
            return
        rng = stream(self.seed, "distance samples", update)
        others = np.setdiff1d(np.flatnonzero(self.data.usable), batch.rows)
        self._rows = rng.permutation(others)[: self.settings.distance_samples]
        if not len(self._rows):
            return
        self._targets = self.objective.td_targets(self._rows)[None]
        self._losses, tested = self._look(self._rows, self._targets)
        _, trained = self._look(batch.rows, np.zeros((1, len(batch.rows))))
        distances = (
            torch.cdist(tested[0], trained[0], p=1),
            torch.cdist(tested[1], trained[1], p=1),
            (1 - tested[2] @ trained[2].T).clamp(min=0),
        )
        self._distances = [pairs.min(dim=1).values for pairs in distances]

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if update not in self.times or not len(self._rows):
            return
        gains = torch.from_numpy(self._losses - self._look(self._rows, self._targets)[0])
        for metric, (edges, distances) in enumerate(
            zip(EDGES.values(), self._distances, strict=True)
        ):
            bins = torch.bucketize(distances, torch.tensor(edges[1:-1]).double(), right=True)
            terms = torch.stack([torch.ones_like(gains), gains, distances])
            self.sums[metric].index_add_(1, bins, terms)
            if update > BURN_IN * self.total:
                self.settled[metric].index_add_(1, bins, terms)

    @torch.no_grad()
    def _look(self, rows: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, list[torch.Tensor]]:
        """Each transition's loss, and its position under each metric."""
        traced = map(self.learner.network.trace, input_chunks(self.data, rows))
        ends = [(outputs, hidden.features) for outputs, hidden in traced]
        outputs, features = (torch.cat(parts) for parts in zip(*ends, strict=True))
        scores = self.score(rows, targets, outputs)
        return scores.losses[0], [
            torch.from_numpy(self.data.ram[rows][:, self.data.extras["state_bytes"]]).double(),
            torch.from_numpy(scores.predictions)[:, None],
            F.normalize(features.cpu().double()),
        ]

    def traces(self) -> dict[str, pl.DataFrame]:
        tables = [
            pl.DataFrame(
                {"metric": metric, "low": np.array(edges[:-1], float), "high": np.array(edges[1:])}
                | _means("", sums)
                | _means("settled_", settled),
            )
            for (metric, edges), sums, settled in zip(
                EDGES.items(), self.sums, self.settled, strict=True
            )
        ]
        return {"distance": pl.concat(tables).filter(pl.col("count") > 0)}


def _means(prefix: str, sums: torch.Tensor) -> dict[str, np.ndarray]:
    count, (gain, distance) = sums[0].long(), sums[1:] / sums[0]
    columns = {"count": count, "gain": gain, "distance": distance}
    return {prefix + name: column.numpy() for name, column in columns.items()}
