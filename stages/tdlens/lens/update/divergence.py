"""Noticing that a run has diverged, at the update at which it does."""

import math

import numpy as np
import torch
from torch import Tensor

from tdlens.lens.data.episodes import on_host
from tdlens.lens.model.learner import LoopLearner

_GROWTH = 1e6
"""Of the weights over the first ones, or of the values over the largest reward."""
_HELD = 32
"""Updates whose norms are read from an accelerator at once, since each read waits for it."""


class Divergence:
    def __init__(self, learner: LoopLearner) -> None:
        self._learner = learner
        self._held: list[tuple[int, tuple[Tensor, ...]]] = []
        self._room = 1 if learner.data.device.type == "cpu" else _HELD
        self._most_weight = self._most_value = math.inf

    def start(self, rows: np.ndarray) -> None:
        """Takes the present model as the measure of a healthy one."""
        self._most_weight = _GROWTH * max(1.0, sum(map(float, self._norms())))
        self._most_value = _GROWTH * max(1.0, self._largest_value(rows))

    def _norms(self) -> tuple[Tensor, ...]:
        weights = [weight.detach() for weight in self._learner.weights()]
        return torch._foreach_norm(weights) if weights else ()

    def _largest_value(self, rows: np.ndarray) -> float:
        learner = self._learner
        with learner.glance():
            values = learner.objective.values(learner.network(learner.data.inputs(rows)))
            return float(values.abs().max())

    def note_weights(self, update: int) -> None:
        """After every update."""
        if not self._learner.notes.findings["diverged_at"]:
            self._held.append((update, self._norms()))
            if len(self._held) >= self._room:
                self.read()

    def read(self) -> None:
        held, self._held = self._held, []
        for update, norms in held:
            if how := self.fault(norms):
                self._found(update, how)

    def fault(self, norms: tuple[Tensor, ...] = ()) -> str:
        """What is wrong with weights of these norms, or with the present ones, if anything."""
        if not math.isfinite(size := sum(map(float, norms or self._norms()))):
            return "the norm of its weights is not finite"
        return f"the norm of its weights is {size:.2g}" if size > self._most_weight else ""

    def note_values(self, update: int, rows: np.ndarray) -> None:
        """Now and then. Values can explode through weights that each stay modest."""
        self.read()
        if not (largest := self._largest_value(rows)) <= self._most_value:
            rewards = np.nan_to_num(on_host(self._learner.ring.source.rewards))
            if not largest <= _GROWTH * float(np.abs(rewards).max()):
                self._found(update, f"its values have reached {largest:.2g}")

    def _found(self, update: int, how: str) -> None:
        notes = self._learner.notes
        if not notes.findings["diverged_at"]:
            notes.findings["diverged_at"] = update
            notes.caution("diverged", f"the run diverged at update {update:,}: {how}.")
