"""The spectra of the features Φ on a fixed set of states, and of the last hidden weights."""

from typing import Any

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from tdlens.learning.models import Network, input_chunks
from tdlens.learning.protocols import Batch, Model, Update
from tdlens.probes import rank
from tdlens.probes.base import Probe, evenly
from tdlens.probes.settings import Probing
from tdlens.seeding import stream


class Features(Probe):
    """Rank at the start and at even times.

    The states are drawn from the data that exists at the first update, and copied, since a replay
    buffer goes on to overwrite them.
    """

    saved = ("frames", "stacks", "pairs", "rows", "spectra")

    @staticmethod
    def wanted(model: Model, settings: Probing) -> bool:
        return settings.feature_probes > 0

    def __init__(self, learner: Model, settings: Probing, total: int) -> None:
        super().__init__(learner, settings, total)
        self.times = {*evenly(total, settings.feature_probes), settings.snapshot_update}
        self.frames, self.stacks = self.data.snapshot(np.zeros(0, np.int64))
        self.pairs = np.zeros((2, 0), np.int64)
        """Where each state s, and its successor s′, lie in `stacks`."""
        self.rows: list[dict[str, Any]] = []
        self.spectra: list[dict[str, Any]] = []

    def extend(self, total: int, settings: Probing) -> None:
        self.times |= set(evenly(total, settings.feature_probes, self.total))
        super().extend(total, settings)

    def before(self, update: int, batch: Batch) -> None:
        if update == 1:
            self.draw(np.flatnonzero(self.data.usable))
            self.record(0, self.learner.network)

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if update in self.times:
            self.record(update, self.learner.network)

    def draw(self, pool: np.ndarray) -> None:
        """Fix the states, from among these rows."""
        rows = stream(self.seed, "feature states").permutation(pool)[: self.settings.feature_states]
        states, places = np.unique([rows, self.data.after(rows)], return_inverse=True)
        self.frames, self.stacks = self.data.snapshot(states)
        self.pairs = places.reshape(2, -1)

    @torch.no_grad()
    def _activations(
        self, network: Network, states: np.ndarray
    ) -> tuple[Tensor, list[np.ndarray], int]:
        """Φ; for each layer its units' summed |activation|; and how many layers are the last."""
        features, sums = [], []
        for inputs in input_chunks(self.frames, self.stacks[states]):
            phi, layers, last = network.activations(inputs)
            features.append(phi)
            sums.append([layer.abs().flatten(0, -2).sum(dim=0) for layer in layers])
        activity = [
            torch.stack(layer).sum(dim=0).cpu().numpy() for layer in zip(*sums, strict=True)
        ]
        return torch.cat(features).cpu().double(), activity, last

    def record(self, update: int, network: Network) -> None:
        settings, (states, successors) = self.settings, self.pairs
        phi, activity, last = self._activations(network, states)
        matrices = {"features": phi, "weights": network.hidden_weight()}
        if not all(matrix is None or matrix.isfinite().all() for matrix in matrices.values()):
            return
        everywhere = phi.new_zeros((len(self.stacks), phi.shape[1]))
        everywhere[states] = phi
        if len(rest := np.setdiff1d(successors, states)):
            everywhere[rest] = self._activations(network, rest)[0]
        values, following = rank.singular_values(phi), everywhere[successors]
        centred = rank.singular_values(phi - phi.mean(dim=0))
        asleep = [rank.dormant(layer, settings.dormant_threshold) for layer in activity]
        self.rows.append(
            {
                "update": update,
                "states": len(phi),
                "srank": rank.srank(values, settings.srank_delta),
                "ratio": rank.singular_ratio(values),
                "lyle_rank": rank.lyle_rank(values, len(phi), settings.lyle_threshold),
                "entropy_rank": rank.entropy_rank(values),
                "dormant": float(np.concatenate(asleep).mean()) if asleep else None,
                "dormant_last": float(np.concatenate(asleep[-last:]).mean()) if asleep else None,
                "dr3": float((phi * following).sum(dim=1).mean()),
                # What rounding leaves of constant features is no direction.
                "centred_srank": rank.srank(
                    centred * (centred > 1e-12 * values[0]), settings.srank_delta
                ),
                "dr3_cosine": float(F.cosine_similarity(phi, following, eps=1e-300).mean()),
            }
        )
        if update in (0, settings.snapshot_update) or update >= self.last_update():
            for name, matrix in matrices.items():
                if matrix is not None:
                    spectrum = values if matrix is phi else rank.singular_values(matrix)
                    self.spectra.append(
                        {"update": update, "matrix": name, "value": spectrum.tolist()}
                    )

    def last_update(self) -> int:
        return self.total

    def latest(self) -> dict[str, float]:
        named = {name: row[name] for row in self.rows[-1:] for name in ("srank", "dormant")}
        return {name: float(value) for name, value in named.items() if value is not None}

    def traces(self) -> dict[str, pl.DataFrame]:
        spectra = [
            {"update": entry["update"], "matrix": entry["matrix"], "index": index, "value": value}
            for entry in self.spectra
            for index, value in enumerate(entry["value"], start=1)
        ]
        # Rows from an older release's checkpoint have fewer columns.
        features = pl.DataFrame(self.rows, infer_schema_length=None)
        features = features.cast({pl.Null: pl.Float64})
        return {"features": features, "spectrum": pl.DataFrame(spectra)}
