"""One update of a user's loop, from before its forward pass to after its step.

The update is whatever moves the weights in between. All else that the outputs depend on is held as
it was, while gain and churn are measured.
"""

from contextlib import ExitStack

import numpy as np
import torch
from torch import Tensor

from tdlens.learning.models import precise_device
from tdlens.learning.protocols import Batch, Update
from tdlens.lens import checks, slots
from tdlens.lens.optimizers import StepWatch
from tdlens.lens.panel import Panel
from tdlens.lens.subject import Subject
from tdlens.probes.churn import Churn
from tdlens.probes.delta import Delta
from tdlens.probes.gain import Gain
from tdlens.probes.lasting import LastingGain

_NOTHING = torch.zeros(0)


class Predictions:
    """Those of some rows before an update, and then after it."""

    def __init__(self, subject: Subject, rows: np.ndarray) -> None:
        self._subject, self.rows, data = subject, rows, subject.data
        self._home = precise_device(data.device)
        self.before = self.now(first=True)

    def now(self, first: bool = False) -> Tensor:
        subject, rows = self._subject, self.rows
        if not len(rows):
            return _NOTHING.to(self._home)
        with subject.glance():
            if first:
                self._inputs, columns = subject.data.inputs(rows), subject.objective.columns(rows)
                self._columns = torch.as_tensor(columns, device=subject.data.device)
            outputs = subject.network.forward(self._inputs)
            return subject.objective.predictions(outputs, self._columns).to(
                self._home, torch.float32
            )

    def batch(self) -> Batch:
        return Batch(self.rows, torch.as_tensor(self.rows, device=self._home))


class Block:
    """An update at which only Δ is measured, on the rows that it follows."""

    def __init__(
        self, subject: Subject, panel: Panel, rows: np.ndarray, followed: np.ndarray
    ) -> None:
        self.subject, self.panel, self.rows = subject, panel, rows
        self.update, self.steps, self.hooks = subject.updates + 1, 0, ExitStack()
        self._followed = Predictions(subject, rows[followed[rows] & bool(panel.find(Delta))])
        for optimizer in subject.optimizers:
            self.hooks.enter_context(optimizer.register_step_pre_hook(self._stepping))

    def _stepping(self, *_: object) -> None:
        self.steps += 1

    def finish(self) -> None:
        self.subject.updates, followed = self.update, self._followed
        if (delta := self.panel.find(Delta)) and (
            len(followed.rows) or self.update == delta.ends[delta.phase]
        ):
            result = Update(_NOTHING, followed.before, followed.now())
            delta.after(self.update, followed.batch(), result)


class ProbedBlock(Block):
    """An update at which other probes have work too."""

    def __init__(
        self, subject: Subject, panel: Panel, rows: np.ndarray, followed: np.ndarray
    ) -> None:
        super().__init__(subject, panel, rows, followed)
        update, self._watch = self.update, None
        self._batch = Batch(rows, torch.as_tensor(rows, device=subject.data.device))
        found = (panel.find(Gain), panel.find(Churn))
        self._across = [probe for probe in found if probe and update in probe.times]
        self._scored = found[0] in self._across
        with subject.unseen(update):
            if self._across:
                self._hold()
            for probe in panel.probes:
                probe.before(update, self._batch)
            if panel.has_own:
                with torch.no_grad():
                    self._loss = subject.mean_loss(rows)
                self._all = Predictions(subject, rows)
        if self._scored and panel.settings.single:
            self._watch = StepWatch(subject.optimizers, subject.weights(), self._length, self.hooks)

    def _hold(self) -> None:
        subject, ring = self.subject, self.subject.ring
        self._rest = slots.cloned(subject.network.rest())
        if self._scored:
            self._targets = subject.objective.targets(self.rows[:4])
            self._oldest = np.arange(ring.streams) + ring.oldest % ring.slots * ring.streams
            self._stored = ring.read("states", self._oldest)

    def _length(self) -> float:
        """Of the gradient of the minibatch's mean loss."""
        with self.subject.unseen(self.update):
            if not (loss := self.subject.mean_loss(self.rows)).requires_grad:
                return 0.0
            pulls = torch.autograd.grad(loss, self.subject.weights(), materialize_grads=True)
        return float(torch.stack([pull.norm() for pull in pulls]).norm())

    def _stepping(self, *_: object) -> None:
        """If the targets have changed since the block began, the loss had the new ones."""
        self.steps += 1
        if self.steps > 1 or not self._scored:
            return
        subject, weights = self.subject, self._loose()
        with subject.unseen(self.update):
            targets = subject.objective.targets(self.rows[:4])
            if np.array_equal(targets, self._targets, equal_nan=True) or slots.changed(weights):
                return
            self._hold()
            for probe in (*self._across, self.panel.find(LastingGain)):
                if probe:
                    probe.before(self.update, self._batch)

    def _loose(self) -> slots.Contents:
        """As they were: the weights that the optimisers do not hold."""
        return {slot: value for slot, value in self._rest.items() if checks.is_weight(value)}

    def finish(self) -> None:
        super().finish()
        subject, update = self.subject, self.update
        with subject.unseen(update):
            result = Update(_NOTHING, _NOTHING, _NOTHING)
            if self.panel.has_own:
                result = Update(self._loss, self._all.before, self._all.now())
            if self._across:
                self._measure_across(result)
            for probe in self.panel.probes:
                if type(probe) not in (Gain, Churn, Delta):
                    probe.after(update, self._batch, result)

    def _measure_across(self, result: Update) -> None:
        subject, notes, loose = self.subject, self.subject.notes, self._loose()
        if checks.matters(subject, loose, self.rows):
            notes.leave_out(
                *("single", "the step's size", "interference"),
                why="weights that the optimiser does not hold change in the update. Give a list of "
                "all the optimisers that train the model.",
            )
        if self._scored:
            subject.sizes = self._step_sizes()
            if not np.array_equal(self._stored, subject.ring.read("states", self._oldest), True):
                self._across.pop(0)
                notes.caution(
                    "overwritten",
                    "gain is not measured across an update in which the oldest states are "
                    "overwritten. Store new steps outside `lens.update`.",
                )
        with slots.swapped({s: v for s, v in self._rest.items() if s not in loose}):
            for probe in self._across:
                probe.after(self.update, self._batch, result)
        subject.sizes = None

    def _step_sizes(self) -> list[Tensor] | None:
        notes = self.subject.notes
        if self.steps > len(self.subject.optimizers):
            notes.caution(
                "steps",
                "the optimiser makes several steps inside `lens.update`. They count as one update, "
                "and `single` uses the step sizes of the first.",
            )
        if self._watch is None or "single" in notes.left_out:
            return None
        known = []
        for optimizer, sizes in self._watch.sizes.items():
            if sizes is None:
                notes.leave_out(
                    "single",
                    why=f"the step sizes of {type(optimizer).__name__} are not known. Give it a "
                    "method `step_size(weight, group)`.",
                )
                return None
            known.append(sizes)
        return [sum(parts[1:], parts[0]) for parts in zip(*known, strict=True)]
