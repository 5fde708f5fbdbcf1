"""The spectra of the features Φ on a fixed set of states, and of the last hidden weights."""

from typing import Any

import numpy as np
import polars as pl
import torch
import torch.nn.functional as F
from torch import Tensor

from tdlens.learning.models import input_chunks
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

    def before(self, update: int, batch: Batch) -> None:
        if update == 1:
            rng = stream(self.seed, "feature states")
            rows = rng.permutation(np.flatnonzero(self.data.usable))[: self.settings.feature_states]
            states, self.pairs = np.unique([rows, self.data.after(rows)], return_inverse=True)
            self.frames, self.stacks = self.data.snapshot(states)
            self._measure(0)

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if update in self.times:
            self._measure(update)

    @torch.no_grad()
    def _activations(self, states: np.ndarray) -> tuple[Tensor, list[np.ndarray]]:
        """Φ, and for each layer its units' summed |activation|."""
        features, sums = [], []
        for inputs in input_chunks(self.frames, self.stacks[states]):
            layers = self.learner.network.trace(inputs)[1]
            features.append(layers[-1])
            sums.append([layer.abs().flatten(0, -2).sum(dim=0) for layer in layers])
        activity = [
            torch.stack(layer).sum(dim=0).cpu().numpy() for layer in zip(*sums, strict=True)
        ]
        return torch.cat(features).cpu().double(), activity

    def _measure(self, update: int) -> None:
        settings, (states, successors) = self.settings, self.pairs
        phi, activity = self._activations(states)
        matrices = {"features": phi, "weights": self.learner.network.hidden_weight()}
        if not all(matrix is None or matrix.isfinite().all() for matrix in matrices.values()):
            return
        everywhere = phi.new_zeros((len(self.stacks), phi.shape[1]))
        everywhere[states] = phi
        if len(rest := np.setdiff1d(successors, states)):
            everywhere[rest] = self._activations(rest)[0]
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
                "dormant": float(np.concatenate(asleep).mean()),
                "dormant_last": float(asleep[-1].mean()),
                "dr3": float((phi * following).sum(dim=1).mean()),
                # What rounding leaves of constant features is no direction.
                "centred_srank": rank.srank(
                    centred * (centred > 1e-12 * values[0]), settings.srank_delta
                ),
                "dr3_cosine": float(F.cosine_similarity(phi, following, eps=1e-300).mean()),
            }
        )
        if update in (0, settings.snapshot_update, self.total):
            for name, matrix in matrices.items():
                if matrix is not None:
                    spectrum = values if matrix is phi else rank.singular_values(matrix)
                    self.spectra.append(
                        {"update": update, "matrix": name, "value": spectrum.tolist()}
                    )

    def traces(self) -> dict[str, pl.DataFrame]:
        spectra = [
            {"update": entry["update"], "matrix": entry["matrix"], "index": index, "value": value}
            for entry in self.spectra
            for index, value in enumerate(entry["value"], start=1)
        ]
        # Rows from an older release's checkpoint have fewer columns.
        features = pl.DataFrame(self.rows, infer_schema_length=None)
        return {"features": features, "spectrum": pl.DataFrame(spectra)}
