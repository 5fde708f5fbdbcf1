"""One update of a user's loop, from before its forward pass to after its step.

The update is whatever moves the weights in between. All else that the outputs depend on is held as
it was, for the probes that compare the outputs before and after.
"""

import numpy as np
import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from tdlens.learning.models import precise_device
from tdlens.learning.protocols import Batch, Update
from tdlens.lens.interrupts import uninterrupted
from tdlens.lens.model import slots
from tdlens.lens.model.learner import LoopLearner
from tdlens.lens.model.optimizers import StepWatch
from tdlens.lens.update import checks
from tdlens.lens.update.probes import LoopProbes
from tdlens.probes.declarations import Assumption

_NOTHING = torch.zeros(0)


class Predictions:
    """Those of a minibatch before an update, and then after it."""

    def __init__(self, learner: LoopLearner, rows: np.ndarray) -> None:
        self._learner, data = learner, learner.data
        self._columns = torch.as_tensor(learner.objective.columns(rows), device=data.device)
        with learner.glance():
            self._inputs = data.inputs(rows)
            self.before = self._predictions()

    def _predictions(self) -> Tensor:
        learner = self._learner
        predictions = learner.objective.predictions(learner.network(self._inputs), self._columns)
        return predictions.to(precise_device(predictions.device), torch.float32)

    def result(self, loss: Tensor = _NOTHING) -> Update:
        with self._learner.glance():
            return Update(loss, self.before, self._predictions())


class Block:
    """An update at which nothing is measured, or with `watched`, only what is thinned, as Δ is."""

    def __init__(
        self, learner: LoopLearner, probes: LoopProbes, rows: np.ndarray, watched: bool
    ) -> None:
        self.learner, self.probes, self.rows = learner, probes, rows
        self.update, self.steps = learner.updates + 1, 0
        self._thinned = probes.thinned
        self._watched = Predictions(learner, rows) if watched and self._thinned else None
        self.hooks: list[RemovableHandle] = []

    def hook(self) -> None:
        self.hooks += [o.register_step_pre_hook(self._stepping) for o in self.learner.optimizers]

    def _stepping(self, *_: object) -> None:
        self.steps += 1

    def unhook(self) -> None:
        for hook in self.hooks:
            hook.remove()

    def finish(self) -> None:
        if self._watched:
            result = self._watched.result()
            batch = Batch(self.rows, torch.as_tensor(self.rows, device=result.before.device))
            with uninterrupted():
                self.learner.updates = self.update
                for probe in self._thinned:
                    probe.after(self.update, batch, result)
            return
        for probe in self._thinned:
            probe.skip(self.update, self.rows)
        self.learner.updates = self.update


class ProbedBlock(Block):
    """An update at which other probes have work too."""

    def __init__(
        self, learner: LoopLearner, probes: LoopProbes, rows: np.ndarray, watched: bool
    ) -> None:
        super().__init__(learner, probes, rows, watched)
        update = self.update
        self._watch: StepWatch | None = None
        self._batch = Batch(rows, torch.as_tensor(rows, device=learner.data.device))
        working = probes.working(update)
        self._across = [probe for probe in working if type(probe).spans_update]
        self._scored = any(type(probe).holds_targets for probe in self._across)
        self._result_wanted = any(type(probe).reads_result for probe in working)
        with learner.isolated(update):
            if self._across:
                self._hold()
            probes.active.before(update, self._batch)
            if self._result_wanted:
                with torch.no_grad():
                    self._loss = learner.mean_loss(rows)
                self._all = Predictions(learner, rows)

    def hook(self) -> None:
        super().hook()
        if self._scored and self.probes.assumptions.still_needed(Assumption.STEP_SIZES):
            self._watch = StepWatch(self.learner.optimizers, self.learner.weights(), self._length)
            self.hooks += self._watch.hooks

    def _hold(self) -> None:
        learner, ring = self.learner, self.learner.ring
        self._rest = slots.cloned(learner.network.rest())
        if self._scored:
            self._targets = learner.objective.targets(self.rows[:4])
            self._oldest = np.arange(ring.streams) + ring.oldest % ring.slots * ring.streams
            self._stored = ring.read("states", self._oldest)

    def _length(self) -> float:
        """Of the gradient of the minibatch's mean loss."""
        with self.learner.isolated(self.update):
            if not (loss := self.learner.mean_loss(self.rows)).requires_grad:
                return 0.0
            pulls = torch.autograd.grad(loss, self.learner.weights(), materialize_grads=True)
        return float(torch.stack([pull.norm() for pull in pulls]).norm())

    def _stepping(self, *_: object) -> None:
        """If the targets have changed since the block began, the loss had the new ones."""
        self.steps += 1
        if self.steps > 1 or not self._scored:
            return
        learner, weights = self.learner, self._loose()
        with learner.isolated(self.update):
            targets = learner.objective.targets(self.rows[:4])
            if np.array_equal(targets, self._targets, equal_nan=True) or slots.changed(weights):
                return
            self._hold()
            for probe in self.probes.working(self.update):
                if probe in self._across or type(probe).holds_targets:
                    probe.before(self.update, self._batch)

    def _loose(self) -> slots.Contents:
        """As they were: the weights that the optimisers do not hold."""
        return {slot: value for slot, value in self._rest.items() if checks.is_weight(value)}

    def finish(self) -> None:
        learner, update = self.learner, self.update
        with uninterrupted(), learner.isolated(update):
            super().finish()
            result = Update(_NOTHING, _NOTHING, _NOTHING)
            if self._result_wanted:
                result = self._all.result(self._loss)
            if self._across:
                self._measure_across(result)
            for probe in self.probes.working(update):
                if not type(probe).spans_update:
                    probe.after(update, self._batch, result)

    def _measure_across(self, result: Update) -> None:
        learner, notes, loose = self.learner, self.learner.notes, self._loose()
        if checks.matters(learner, loose, self.rows):
            self.probes.assumptions.fail(
                Assumption.ALL_WEIGHTS,
                why="weights that the optimiser does not hold change in the update. Give a list of "
                "all the optimisers that train the model.",
            )
        if self._scored:
            learner.sizes = self._step_sizes()
            if not np.array_equal(self._stored, learner.ring.read("states", self._oldest), True):
                self._across = [probe for probe in self._across if not type(probe).holds_targets]
                notes.caution(
                    "overwritten",
                    "gain is not measured across an update in which the oldest states are "
                    "overwritten. Store new steps outside `lens.update`.",
                )
        with slots.swapped({s: v for s, v in self._rest.items() if s not in loose}):
            for probe in self._across:
                probe.after(self.update, self._batch, result)
        learner.sizes = None

    def _step_sizes(self) -> list[Tensor] | None:
        notes, assumptions = self.learner.notes, self.probes.assumptions
        if self.steps > len(self.learner.optimizers):
            notes.caution(
                "steps",
                "the optimiser makes several steps inside `lens.update`. They count as one update, "
                "and `single` uses the step sizes of the first.",
            )
        if self._watch is None or not assumptions.still_needed(Assumption.STEP_SIZES):
            return None
        known = []
        for optimizer, sizes in self._watch.sizes.items():
            if sizes is None:
                assumptions.fail(
                    Assumption.STEP_SIZES,
                    why=f"the step sizes of {type(optimizer).__name__} are not known. Give it a "
                    "method `step_size(weight, group)`.",
                )
                return None
            known.append(sizes)
        return [sum(parts[1:], parts[0]) for parts in zip(*known, strict=True)]
