"""A learner under its probes: the part that offline and online runs share."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import polars as pl

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.learning.learner import Batch, Learner, network_for
from tdlens.learning.objectives import build_objective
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
        objective = build_objective(data, learning, values["seed"])
        network = network_for(learning, data.state_shape, objective.outputs)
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
            data.require(GainByDistance.needs, "Gain by distance (`distance_period`)")
            self.watch(GainByDistance, ram_bytes)
        for path in plugins.split(self.probing.probe):
            own = plugins.load_subclass(path, Probe)
            data.require(getattr(own.func, "needs", ()), f"The probe `{path}`")
            self.watch(own)

    def watch(self, probe: Callable[..., Probe], *arguments: Any) -> None:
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

    def traces(self) -> dict[str, pl.DataFrame]:
        traces: dict[str, pl.DataFrame] = {}
        for probe in self.probes:
            for name, table in probe.traces().items():
                if name in traces or not name.isidentifier():
                    raise UserError(
                        f"`{type(probe).__name__}` cannot call a trace `{name}`. Choose a word "
                        "that no other probe uses."
                    )
                traces[name] = table
        return traces

    def write(self, folder: Path) -> dict[str, Any]:
        """Store the traces and the weights; returns the record's results."""
        write_traces(folder, self.traces())
        return {
            "digest": save_weights(self.learner.network, folder / WEIGHTS),
            "updates": self.learner.updates,
            "diverged_at": self.loss.diverged_at,
            "state": list(self.learner.data.state_shape),
            "outputs": self.learner.objective.outputs,
        }
