"""Gain (the gain paper's eq. 9): the loss on transition t+k before an update, minus after."""

import copy
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tdlens.learning.learner import Batch, Learner, Update
from tdlens.probes.probe import Probe, Scores, grid, jittered
from tdlens.probes.settings import Probing
from tdlens.seeding import stream

ESTIMATORS = ("step", "single")
SCORINGS = ("own", "td", "mc")


class _Scene(NamedTuple):
    """The transitions around one minibatch, each held once, and their scores before the update."""

    rows: np.ndarray
    place: np.ndarray
    """[B, K]: where each sample's offsets, then its baseline draws, lie in `rows`."""
    inside: np.ndarray
    """[B, K]: which of those count."""
    columns: np.ndarray
    targets: np.ndarray
    before: Scores


class Gain(Probe):
    """Gain by offset under both estimators and all three scorings, with its two factors."""

    saved = ("gains", "counts", "factors", "step_norms")

    def __init__(self, learner: Learner, settings: Probing, total: int) -> None:
        super().__init__(learner, settings, total)
        self.times = jittered(total, settings.gain_period, learner.seed, "gain")
        self.offsets = np.arange(-settings.window, settings.window + 1)
        shape = (len(self.times), len(ESTIMATORS), len(SCORINGS), len(self.offsets) + 1)
        self.gains = np.zeros(shape)
        """Sums over the minibatch. The last offset is the baseline."""
        self.counts = np.zeros(shape, np.int32)
        self.factors = np.zeros((len(self.times), 2, len(self.offsets)))
        self.step_norms = np.full(len(self.times), np.nan)
        self._anchor = copy.deepcopy(learner.network).eval()
        self._trial = copy.deepcopy(self._anchor).requires_grad_(False)

    def before(self, update: int, batch: Batch) -> None:
        if update not in self.times:
            return
        near, inside = self.data.neighbours(batch.rows, self.offsets)
        shape = (len(batch.rows), self.settings.baseline_samples)
        rng = stream(self.learner.seed, "gain baseline", update)
        others = rng.choice(np.flatnonzero(self.data.usable), shape)
        elsewhere = self.data.episode[others] != self.data.episode[batch.rows, None]
        inside = np.hstack([inside, elsewhere])
        wanted = np.where(inside, np.hstack([near, others]), batch.rows[:, None])
        rows, place = np.unique(wanted, return_inverse=True)
        columns, targets = self.objective.columns(rows), self.objective.scorings(rows)
        before = self.scores(self.outputs(rows), columns, targets)
        self._scene = _Scene(rows, place, inside, columns, targets, before)
        self._anchor.load_state_dict(self.learner.network.state_dict())

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if update not in self.times:
            return
        at, scene = self.times[update], self._scene
        before, place = scene.before, scene.place
        after = self.scores(self.outputs(scene.rows), scene.columns, scene.targets)
        self._record(at, "step", (before.losses - after.losses)[:, place])
        self.step_norms[at] = self._step_norm()
        errors = (before.predictions - scene.targets[0])[place]
        centre = errors[:, [self.settings.window]]
        self.factors[at, 0] = self._sum_by_offset(centre * errors)
        ripe = self.settings.single and update - self.learner.born > self.settings.single_after
        if ripe and (sizes := self.learner.optimizer.step_sizes()):
            flat, outputs = place.ravel(), self._trials(batch, sizes)
            trial = self.scores(outputs, scene.columns[flat], scene.targets[:, flat])
            losses = trial.losses.reshape(-1, *place.shape)
            self._record(at, "single", before.losses[:, place] - losses)
            moved = trial.predictions.reshape(place.shape) - before.predictions[place]
            self.factors[at, 1] = self._sum_by_offset(-np.sign(centre) * moved)

    def _trials(self, batch: Batch, sizes: list[Tensor]) -> Tensor:
        """Each sample's neighbours after θ′ = θ − (lr/B)·∇ℓ_t/(√v̂+ε) on that sample alone."""
        frames, scene, size = self.data.frames, self._scene, len(batch.rows)
        self._trial.load_state_dict(self._anchor.state_dict())
        pairs = zip(self._anchor.parameters(), self._trial.parameters(), strict=True)
        weights, trials = zip(*(pair for pair in pairs if pair[0].requires_grad), strict=True)
        stacks = torch.as_tensor(self.data.stacks[scene.rows[scene.place]], device=frames.device)
        outputs = []
        for i in range(size):
            one = slice(i, i + 1)
            own = self._anchor(frames.inputs(batch.stacks[one]))
            loss = self.objective.loss(own, batch.columns[one], batch.targets[one])
            gradients = torch.autograd.grad(loss.sum(), weights, materialize_grads=True)
            with torch.no_grad():
                for moved, *terms in zip(trials, weights, gradients, sizes, strict=True):
                    torch.addcmul(*terms, value=-1 / size, out=moved)
                outputs.append(self._trial(frames.inputs(stacks[i])))
        return torch.cat(outputs)

    @torch.no_grad()
    def _step_norm(self) -> float:
        pairs = zip(self.learner.network.parameters(), self._anchor.parameters(), strict=True)
        return float(torch.stack([(new - old).square().sum() for new, old in pairs]).sum().sqrt())

    def _sum_by_offset(self, values: np.ndarray) -> np.ndarray:
        counted = self._counted()[0]
        return np.where(counted, values, 0).sum(axis=0)[: len(self.offsets)]

    def _counted(self) -> np.ndarray:
        scene = self._scene
        return scene.inside & ~np.isnan(scene.targets[:, scene.place])

    def _record(self, at: int, estimator: str, gains: np.ndarray) -> None:
        """Sum gains [scorings, B, K] over the minibatch, and the baseline over its draws too."""
        counted, starts = self._counted(), np.arange(len(self.offsets) + 1)
        where = (at, ESTIMATORS.index(estimator))
        self.gains[where] = np.add.reduceat(np.where(counted, gains, 0).sum(axis=1), starts, axis=1)
        self.counts[where] = np.add.reduceat(counted.sum(axis=1), starts, axis=1)

    def traces(self) -> dict[str, pl.DataFrame]:
        updates, offsets = list(self.times), self.offsets.tolist()
        gain = grid(
            update=updates,
            estimator=pl.Series(ESTIMATORS, dtype=pl.Enum(ESTIMATORS)),
            scored_by=pl.Series(SCORINGS, dtype=pl.Enum(SCORINGS)),
            offset=pl.Series([*offsets, None], dtype=pl.Int16),
        )
        factors = grid(update=updates, factor=["error_product", "movement"], offset=offsets)
        steps = pl.DataFrame({"update": updates, "norm": self.step_norms})
        traces = {
            "gain": _means(gain, "gain", self.gains, self.counts),
            "step_size": steps.filter(self.counts[:, 0, 0].sum(axis=1) > 0),
        }
        if self.objective.regression:
            traces["factors"] = _means(factors, "value", self.factors, self.counts[:, :, 0, :-1])
        return traces


def _means(index: pl.DataFrame, name: str, sums: np.ndarray, counts: np.ndarray) -> pl.DataFrame:
    means = (sums / np.maximum(counts, 1)).astype(np.float32)
    table = index.with_columns(pl.Series(name, means.ravel()), count=counts.ravel())
    return table.filter(pl.col("count") > 0)
