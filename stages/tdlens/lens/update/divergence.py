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
        self._held: list[tuple[int, Tensor | float]] = []
        self._most_weight = self._most_value = math.inf
        self.follow()

    def follow(self) -> None:
        """On a CPU, NumPy reads the weights in place at a fraction of torch's cost for a call."""
        weights = [weight.detach() for weight in self._learner.weights()]
        self._weights = [weight for weight in weights if weight.dim() > 1] or weights
        plain = all(w.device.type == "cpu" and w.element_size() >= 4 for w in self._weights)
        self._arrays = [weight.numpy() for weight in self._weights] if plain else None

    def start(self, rows: np.ndarray) -> None:
        """Takes the present model as the measure of a healthy one."""
        self.follow()
        self._most_weight = _GROWTH * max(1.0, float(self._norm()))
        self._most_value = _GROWTH * max(1.0, self._largest_value(rows))

    def _norm(self) -> Tensor | float:
        if self._arrays is None:
            return torch.stack([weight.norm() for weight in self._weights]).norm()
        return math.sqrt(sum([float(np.vdot(array, array)) for array in self._arrays]))

    def _largest_value(self, rows: np.ndarray) -> float:
        learner = self._learner
        with learner.glance():
            values = learner.objective.values(learner.network(learner.data.inputs(rows)))
            return float(values.abs().max())

    def note_weights(self, update: int) -> None:
        """After every update."""
        norm = self._norm()
        if isinstance(norm, Tensor) or not norm <= self._most_weight:
            self._held.append((update, norm))
            if self._arrays is not None or len(self._held) >= _HELD:
                self.read()

    def read(self) -> None:
        held, self._held = self._held, []
        for update, norm in held:
            if not float(norm) <= self._most_weight:
                self._found(update, f"the norm of its weights is {float(norm):.2g}")

    def healthy(self) -> bool:
        """Whether the present weights are."""
        self.follow()
        return float(self._norm()) <= self._most_weight

    def note_values(self, update: int, rows: np.ndarray) -> None:
        """Now and then. Values can explode through weights that each stay modest."""
        self.follow()  # The loop may have given a weight other storage.
        self.note_weights(update)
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
