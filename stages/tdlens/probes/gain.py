"""Gain (the gain paper's eq. 9): the loss on transition t+k before an update, minus after.

Arrays [B, K] have a row for each sample t of the minibatch, or for `gain_samples` of them, drawn
at random. Their columns are the offsets k, and then the baseline: random transitions of other
episodes. With a `gain_stride`, each row scores only some of the offsets. Offset 0 of the real step
is cheap, and always covers the whole minibatch.
"""

import copy
import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tdlens.learning.optimizers import trainable
from tdlens.learning.protocols import Batch, Model, Update
from tdlens.probes.base import SCORINGS, Probe, Scores, grid, jittered
from tdlens.probes.settings import NEAR, Probing
from tdlens.seeding import stream

ESTIMATORS = ("step", "single")
_LEAST_STEP = 1e-6
"""As a share of the weights' norm. Float32 would round part of a shorter step away."""
_NOTHING = 1e-20
"""A step that is shorter still by this factor is not worth the risk of an overflow."""
_LOW_RATE = 1e-4
"""Of a step size over B. Above it, only errors too small to count give so short a step."""


def _norm(tensors: Iterable[Tensor]) -> float:
    return float(torch.stack([tensor.detach().square().sum() for tensor in tensors]).sum().sqrt())


class Neighbours(NamedTuple):
    """The transitions around one minibatch, as they were before its update."""

    rows: np.ndarray
    """[B, K]"""
    targets: np.ndarray
    """[scorings, B, K], held fixed across the update."""
    counted: np.ndarray
    """[scorings, B, K]: those that exist, and have a target."""
    outputs: Tensor
    """[B × K, outputs]"""
    before: Scores


class Gain(Probe):
    """Gain by offset under both estimators and all three scorings, with its factors."""

    saved = ("gains", "counts", "factors", "step_norms", "same_output")
    saved_later = ("same_output",)

    @staticmethod
    def wanted(model: Model, settings: Probing) -> bool:
        return settings.gain_period > 0

    def __init__(self, learner: Model, settings: Probing, total: int) -> None:
        super().__init__(learner, settings, total)
        self.times = jittered(total, settings.gain_period, self.seed, "gain")
        self.offsets = np.arange(-settings.window, settings.window + 1)
        shape = (len(self.times), len(ESTIMATORS), len(SCORINGS), len(self.offsets) + 1)
        self.gains = np.zeros(shape)
        """Sums over the minibatch. The last offset is the baseline."""
        self.counts = np.zeros(shape, np.int32)
        self.factors = np.zeros((len(self.times), 2, len(self.offsets)))
        self.same_output = np.full((len(self.times), len(self.offsets) + 1), np.nan)
        """Sums, like `gains`, of the movement of the output that the `single` step updated."""
        self.step_norms = np.full(len(self.times), np.nan)
        self._old = copy.deepcopy(learner.network).eval()
        """θ before the update."""
        self._trial = copy.deepcopy(self._old).requires_grad_(False)

    def extend(self, total: int, settings: Probing) -> None:
        more = jittered(total, settings.gain_period, self.seed, "gain", self.total)
        super().extend(total, settings)
        self.times |= {update: len(self.times) + place for update, place in more.items()}
        for name in self.saved:
            array, unmeasured = getattr(self, name), name in ("step_norms", "same_output")
            shape = (len(more), *array.shape[1:])
            room = np.full(shape, np.nan if unmeasured else 0, array.dtype)
            setattr(self, name, np.concatenate([array, room]))

    def before(self, update: int, batch: Batch) -> None:
        if update not in self.times:
            return
        samples, self._whole = batch.rows, None
        if 0 < (count := self.settings.gain_samples) < len(samples):
            self._whole = self._look(samples[:, None], np.ones((len(samples), 1), bool), 0)
            samples = stream(self.seed, "gain samples", update).permutation(samples)[:count]
        near, inside = self.data.neighbours(samples, self.offsets)
        inside = inside & self._chosen_offsets(len(samples), update)
        shape = (len(samples), self.settings.baseline_samples)
        others = stream(self.seed, "gain baseline", update).choice(
            np.flatnonzero(self.data.usable), shape
        )
        elsewhere = self.data.episode[others] != self.data.episode[samples[:, None]]
        exists = np.hstack([inside, elsewhere])
        rows = np.where(exists, np.hstack([near, others]), samples[:, None])
        self._around = self._look(rows, exists, self.settings.window)
        self._old.load_state_dict(self.learner.network.state_dict())

    def _chosen_offsets(self, samples: int, update: int) -> np.ndarray:
        """[samples, offsets]: 0, and every so-manyth distance on both sides.

        The samples take the starts in turn, in a random order, so a probe covers offsets evenly.
        """
        near, rng = self.settings.gain_stride, stream(self.seed, "gain offsets", update)
        far, distances = self.settings.far_stride or near, np.abs(self.offsets)
        starts = rng.integers(math.lcm(near, far)) + rng.permutation(samples)
        strides = np.where(distances <= NEAR, near, far)
        return ((distances + starts[:, None]) % strides == 0) | (distances == 0)

    def _look(self, rows: np.ndarray, exists: np.ndarray, centre: int) -> Neighbours:
        """A sample, in column `centre`, counts only if its own target is known."""
        distinct, place = np.unique(rows, return_inverse=True)
        targets = self.objective.scorings(distinct)[:, place.reshape(rows.shape)]
        known = ~np.isnan(self.objective.target_values(targets))
        outputs = self._present(rows)
        before = self._scored(outputs, rows, targets)
        return Neighbours(rows, targets, exists & known & known[0][:, [centre]], outputs, before)

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if update not in self.times:
            return
        at, (rows, targets, _, outputs, before) = self.times[update], self._around
        errors = before.predictions - self.objective.target_values(targets[0])
        own_error = errors[:, [self.settings.window]]

        after = self._scored(self._present(rows), rows, targets)
        self._record(at, "step", before.losses - after.losses)
        self.factors[at, 0] = self._by_offset(own_error * errors)
        self.step_norms[at] = self._step_norm()
        if self._whole is not None:
            self._record_whole(at, self._whole)

        ripe = update - self.learner.reset_at > self.settings.single_after
        due = self.settings.single and at % self.settings.single_stride == 0
        if due and ripe and (sizes := self.learner.step_sizes()):
            samples = rows[:, self.settings.window]
            trials = self._single_steps(samples, sizes, len(batch.rows))
            after = self._scored(trials, rows, targets)
            self._record(at, "single", before.losses - after.losses)
            moved = after.predictions - before.predictions
            self.factors[at, 1] = self._by_offset(-np.sign(own_error) * moved)
            moved = self._updated_output(trials, samples) - self._updated_output(outputs, samples)
            self.same_output[at] = self._summed(-np.sign(own_error) * moved)[0]

    def _record_whole(self, at: int, whole: Neighbours) -> None:
        """Offset 0 of the real step, from every sample of the minibatch."""
        (rows, targets, counted, _, before), centre = whole, self.settings.window
        gains = before.losses - self._scored(self._present(rows), rows, targets).losses
        self.gains[at, 0, :, centre] = np.where(counted, gains, 0).sum(axis=(1, 2))
        self.counts[at, 0, :, centre] = counted.sum(axis=(1, 2))
        errors = before.predictions - self.objective.target_values(targets[0])
        self.factors[at, 0, centre] = np.square(errors[counted[0]]).sum()

    def _updated_output(self, outputs: Tensor, samples: np.ndarray) -> np.ndarray:
        """Q(s_{t+k}, a_t) as [B, K]."""
        shape = self._around.rows.shape
        columns = torch.from_numpy(self.objective.columns(samples).repeat(shape[1]))
        return self.objective.predictions(outputs.cpu().double(), columns).numpy().reshape(shape)

    def _single_steps(self, samples: np.ndarray, sizes: list[Tensor], batch: int) -> Tensor:
        """For each sample t, its neighbours' outputs under θ′ = θ − (lr/B)·∇ℓ_t/(√v̂ + ε).

        A step that is too short for float32 is stretched, and its effect shrunk by as much.
        """
        self._trial.load_state_dict(self._old.state_dict())
        weights = trainable(self._old.parameters())
        pairs = zip(self._trial.parameters(), self._old.parameters(), strict=True)
        trials = [trial for trial, weight in pairs if weight.requires_grad]
        own_targets, outputs = self._around.targets[0, :, self.settings.window], []
        stretches: list[float] = []
        low_rate = all(size.max() < _LOW_RATE * batch for size in sizes)
        least = _LEAST_STEP * _norm(weights) if low_rate else 0.0
        for t, target, rows in zip(samples, own_targets, self._around.rows, strict=True):
            loss = self.losses(self._old(self.data.inputs(t[None])), t[None], target[None])
            pulls = torch.autograd.grad(loss.sum(), weights, materialize_grads=True)
            gradients = [pull.to_dense() for pull in pulls]  # An embedding's may be sparse.
            length = _norm(map(torch.mul, gradients, sizes)) / batch if low_rate else 0.0
            stretches.append(least / length if _NOTHING * least < length < least else 1.0)
            with torch.no_grad():
                for trial, *terms in zip(trials, weights, gradients, sizes, strict=True):
                    torch.addcmul(*terms, value=-stretches[-1] / batch, out=trial)
                outputs.append(self._tried(rows))
        return self._shrunk(torch.cat(outputs), stretches) if low_rate else torch.cat(outputs)

    def _shrunk(self, outputs: Tensor, stretches: list[float]) -> Tensor:
        before = self._around.outputs.double()
        moves = (outputs.cpu().double() - before).reshape(len(stretches), -1)
        return before + (moves / moves.new_tensor(stretches)[:, None]).view_as(before)

    def _tried(self, rows: np.ndarray) -> Tensor:
        if max(self.settings.gain_stride, self.settings.far_stride) == 1:
            return self._trial(self.data.inputs(rows))
        distinct, place = np.unique(rows, return_inverse=True)
        return self._trial(self.data.inputs(distinct))[torch.from_numpy(place)]

    def _present(self, rows: np.ndarray) -> Tensor:
        """The outputs as they are now. Each distinct transition is evaluated once."""
        distinct, place = np.unique(rows, return_inverse=True)
        return self.outputs(distinct).cpu()[place.ravel()]

    def _scored(self, outputs: Tensor, rows: np.ndarray, targets: np.ndarray) -> Scores:
        each = targets.reshape(len(targets), -1, *targets.shape[3:])
        predictions, losses = self.score(rows.ravel(), each, outputs)
        return Scores(predictions.reshape(rows.shape), losses.reshape(targets.shape[:3]))

    @torch.no_grad()
    def _step_norm(self) -> float:
        pairs = zip(self.learner.network.parameters(), self._old.parameters(), strict=True)
        return _norm(new - old for new, old in pairs)

    def _by_offset(self, values: np.ndarray) -> np.ndarray:
        return np.where(self._around.counted[0], values, 0).sum(axis=0)[: len(self.offsets)]

    def _summed(self, values: np.ndarray | int) -> np.ndarray:
        """For each scoring, the sum over the minibatch; of the baseline, over its draws too."""
        sums = np.where(self._around.counted, values, 0).sum(axis=1)
        return np.add.reduceat(sums, np.arange(len(self.offsets) + 1), axis=1)

    def _record(self, at: int, estimator: str, gains: np.ndarray) -> None:
        where = (at, ESTIMATORS.index(estimator))
        self.gains[where], self.counts[where] = self._summed(gains), self._summed(1)

    @property
    def near(self) -> np.ndarray:
        """Which of the offsets near gain covers."""
        return (self.offsets != 0) & (np.abs(self.offsets) <= NEAR)

    def latest(self) -> dict[str, float]:
        """The last probe's `step` gain: on its minibatch, and under `td` within 10 steps of it."""
        (probed,) = np.nonzero(self.counts[:, 0, 0, self.settings.window])
        if not len(probed):
            return {}
        gains, counts = self.gains[probed[-1], 0, :, :-1], self.counts[probed[-1], 0, :, :-1]
        cells = {"gain": (0, self.offsets == 0), "gain_near": (1, self.near)}
        return {
            name: float(gains[cell].sum() / counts[cell].sum())
            for name, cell in cells.items()
            if counts[cell].any()
        }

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
            same = grid(update=updates, factor=["same_output"], offset=[*offsets, None])
            measured = self.counts[:, 1, 0] * ~np.isnan(self.same_output)
            traces["factors"] = pl.concat(
                [
                    _means(factors, "value", self.factors, self.counts[:, :, 0, :-1]),
                    _means(same, "value", self.same_output, measured),
                ]
            )
        return traces


def _means(index: pl.DataFrame, name: str, sums: np.ndarray, counts: np.ndarray) -> pl.DataFrame:
    means = (sums / np.maximum(counts, 1)).astype(np.float32)
    table = index.with_columns(pl.Series(name, means.ravel()), count=counts.ravel())
    return table.filter(pl.col("count") > 0)
