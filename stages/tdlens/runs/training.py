"""A learner under its probes: the part that offline and online runs share."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tdlens.learning.learner import Batch, Learner
from tdlens.learning.networks import build_network
from tdlens.learning.objectives import OBJECTIVES
from tdlens.learning.settings import Learning
from tdlens.learning.transitions import Transitions
from tdlens.probes.distance import GainByDistance
from tdlens.probes.features import Features
from tdlens.probes.fit import ClassificationError, Loss
from tdlens.probes.gain import Gain
from tdlens.probes.gradients import GradientCosine
from tdlens.probes.last_visit import LastVisit
from tdlens.probes.lasting import LastingGain
from tdlens.probes.probe import Probe
from tdlens.probes.settings import Probing
from tdlens.store.layout import WEIGHTS
from tdlens.store.traces import write_traces
from tdlens.store.weights import save_weights


class Training:
    """`total` updates on `data`. The caller brings the minibatches."""

    saved = ("learner", "probes")

    def __init__(
        self, data: Transitions, values: dict[str, Any], total: int, ram_bytes: Sequence[int] = ()
    ) -> None:
        learning, self.probing = Learning.pick(values), Probing.pick(values)
        objective = OBJECTIVES[learning.objective](data, learning, values["seed"])
        inputs = data.frames.store[0].numel() * data.stacks.shape[1]
        network = build_network(learning.network, objective.outputs, learning.layer_norm, inputs)
        self.learner = Learner(network, objective, look_back=self.probing.delta)
        self.total = total
        self.loss = Loss(self.learner, self.probing, total)
        self.probes: tuple[Probe, ...] = (self.loss,)
        wanted = {
            Gain: self.probing.gain_period,
            LastingGain: self.probing.gain_period,
            LastVisit: self.probing.delta,
            Features: self.probing.feature_probes,
            GradientCosine: self.probing.gradient_pairs,
            ClassificationError: not objective.regression,
        }
        for probe in filter(wanted.get, wanted):
            self.watch(probe)
        if self.probing.distance_period and objective.regression and ram_bytes:
            self.watch(GainByDistance, ram_bytes)

    def watch(self, probe: type[Probe], *arguments: Any) -> None:
        self.probes += (probe(self.learner, self.probing, self.total, *arguments),)

    @property
    def diverged(self) -> bool:
        return self.loss.diverged_at is not None

    @property
    def over(self) -> bool:
        return self.diverged or self.learner.updates >= self.total

    def step(self, batch: Batch) -> None:
        update = self.learner.updates + 1
        for probe in self.probes:
            probe.before(update, batch)
        result = self.learner.update(batch)
        for probe in self.probes:
            probe.after(update, batch, result)
        if not self.over:
            self.learner.turn_over()

    def write(self, folder: Path) -> dict[str, Any]:
        """Store the traces and the weights; returns the record's results."""
        for probe in self.probes:
            write_traces(folder, probe.traces())
        return {
            "digest": save_weights(self.learner.network, folder / WEIGHTS),
            "updates": self.learner.updates,
            "diverged_at": self.loss.diverged_at,
        }
