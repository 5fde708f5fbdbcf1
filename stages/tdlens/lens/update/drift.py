"""Whether anything but the weights changes the model's outputs from one update to the next."""

import numpy as np
from torch import nn

from tdlens.lens.model import slots
from tdlens.lens.model.learner import LoopLearner
from tdlens.lens.update import checks
from tdlens.lens.update.assumptions import Assumptions
from tdlens.probes.declarations import Assumption


class Drift:
    def __init__(self, learner: LoopLearner, assumptions: Assumptions) -> None:
        self._learner, self._assumptions = learner, assumptions
        self._unlearnt: slots.Contents = {}
        self._functions: checks.Functions | None = None

    def remember(self, rows: np.ndarray) -> None:
        """What is not a weight: noise, or the statistics of a normalisation."""
        unlearnt = {
            slot: value
            for slot, value in self._learner.network.rest().items()
            if not isinstance(value, nn.Parameter)
        }
        self._unlearnt = slots.cloned(unlearnt) | self._unlearnt
        self._functions = self._functions or checks.Functions(self._learner, rows, scored=False)

    def check(self, rows: np.ndarray) -> None:
        learner = self._learner
        if not self._functions or not self._assumptions.still_needed(Assumption.NO_DRIFT):
            return
        with learner.glance():
            if checks.matters(learner, self._unlearnt, rows):
                what = "something other than its weights, such as noise or a running mean,"
            elif not self._functions.same_inputs():
                what = "the state of `prepare`, such as a running mean,"
            else:
                self._functions = checks.Functions(learner, rows, scored=False)
                return
        why = f"{what} changes the model's outputs from one update to the next."
        self._assumptions.fail(Assumption.NO_DRIFT, why)
