"""The probes of one Lens, less those that cannot be right."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import polars as pl
import torch

from tdlens.errors import UserError
from tdlens.lens.data.transitions import Copied
from tdlens.lens.model.learner import LoopLearner
from tdlens.lens.settings import LensProbing
from tdlens.lens.waiting import WaitingCapacity, WaitingRank
from tdlens.probes.base import Probe
from tdlens.probes.churn import Churn
from tdlens.probes.delta import Delta
from tdlens.probes.gain import Gain
from tdlens.probes.gradients import GradientCosine
from tdlens.probes.interference import Interference
from tdlens.probes.lasting import LastingGain
from tdlens.probes.registry import Probes, choose, joined
from tdlens.seeding import stream

Own = Callable[..., Probe] | Sequence[Callable[..., Probe]] | str
_Kind = TypeVar("_Kind", bound=Probe)
_DRAWS = 4096
_MEASURES: dict[type[Probe], tuple[str, ...]] = {
    Gain: ("gain",),
    LastingGain: ("gain", "lasting gain"),
    Delta: ("Δ",),
    WaitingRank: ("rank",),
    GradientCosine: ("gradient cosines", "the loss's interference"),
    Interference: ("interference",),
    Churn: ("churn",),
    WaitingCapacity: ("capacity",),
}
"""A probe stops, and its traces go, once any of these is left out."""
_ONCE_MORE = (Interference, WaitingCapacity)
_TRACES = {
    "Δ": ("delta", "delta_by_age", "delta_sums"),
    "lasting gain": ("lasting",),
    "the step's size": ("step_size",),
    "interference": ("interference",),
}
"""Those that may turn out wrong after they have been saved."""


def own_probes(probe: Own) -> tuple[list[Callable[..., Probe]], str]:
    """A user's probes that were given as classes, and the names of all that were given."""
    if isinstance(probe, str):
        return [], probe
    own: list[Any] = list(probe) if isinstance(probe, list | tuple) else [probe]
    kinds = [getattr(make, "func", make) for make in own]
    if not all(isinstance(kind, type) and issubclass(kind, Probe) for kind in kinds):
        raise UserError("`probe` must be a subclass of `tdlens.Probe`, or a list of them.")
    return own, " + ".join(f"{kind.__module__}:{kind.__name__}" for kind in kinds)


class LoopProbes:
    def __init__(
        self,
        learner: LoopLearner,
        settings: LensProbing,
        total: int,
        own: list[Callable[..., Probe]],
    ) -> None:
        self._learner, self.settings, self.total = learner, settings, total
        with learner.isolated():
            self._all = Probes(
                choose(learner, settings, total, own, (WaitingRank, WaitingCapacity))
            )
        self.has_own = any(type(probe) not in _MEASURES for probe in self._all)
        self._asked: dict[Probe, tuple[int, dict[str, float]]] = {}
        """What was measured on asking, and how many rows the probe had then."""
        self._left_out = self._part = -1
        self._plan()

    def _plan(self) -> None:
        self._timed = {update for probe in self._all for update in probe.times}
        if lasting := self.find(LastingGain):
            self._timed |= {update + self.settings.lasting_lag for update in lasting.times}

    def extend(self, total: int, settings: LensProbing) -> None:
        self.total, self.settings = total, settings
        for probe in self._all:
            probe.extend(total, settings)
        self._plan()

    def _refresh(self) -> None:
        if self._left_out != len(left_out := self._learner.notes.left_out):
            kept = (p for p in self._all if left_out.keys().isdisjoint(_MEASURES.get(type(p), ())))
            self._probes, self._left_out = Probes(kept), len(left_out)
            self._by_kind = {type(probe): probe for probe in self._probes}

    @property
    def probes(self) -> Probes:
        self._refresh()
        return self._probes

    def find(self, kind: type[_Kind]) -> _Kind | None:
        self._refresh()
        return self._by_kind.get(kind)  # type: ignore[return-value]

    def busy(self, update: int) -> bool:
        """Whether a built-in probe other than Δ has work at this update."""
        return update in self._timed or bool((rank := self.find(WaitingRank)) and rank.due)

    def watches(self, update: int) -> bool:
        """Whether Δ is measured at this update."""
        part, place = divmod(update, _DRAWS)
        if part != self._part:
            draws = stream(self._learner.run.seed, "delta share", part).random(_DRAWS)
            self._part, self._draws = part, draws.tolist()
        return self._draws[place] < self.settings.delta_share

    def scalars(self) -> dict[str, float]:
        latest = map(self._latest, self.probes)
        return {f"tdlens/{name}": value for some in latest for name, value in some.items()}

    def _latest(self, probe: Any) -> dict[str, float]:
        if type(probe) in _ONCE_MORE and probe in self._asked:
            rows, values = self._asked[probe]
            if rows == len(probe.rows):
                return values
        return probe.latest()

    def _with_one_more(self, probe: Any, update: int) -> dict[str, pl.DataFrame]:
        rows = list(probe.rows)
        try:
            if update not in probe.times:
                probe.record(update)
            self._asked[probe] = len(rows), probe.latest()
            return probe.traces()
        finally:
            probe.rows = rows

    def traces(self, measure: bool, now: int | None = None) -> dict[str, pl.DataFrame]:
        """With `measure`, also what is measured only on asking; at update `now`, rank once more."""

        def of(probe: Probe) -> dict[str, pl.DataFrame]:
            if isinstance(probe, WaitingRank) and measure:
                return probe.so_far(now)
            if type(probe) in _ONCE_MORE and measure and now is not None:
                return self._with_one_more(probe, now)
            return {} if type(probe) is GradientCosine and not measure else probe.traces()

        with self._learner.isolated(now or 0):
            tables = joined((probe, of(probe)) for probe in self.probes)
        if (sums := tables.get("delta_sums")) is not None:  # It shares the probe's live arrays.
            tables["delta_sums"] = pl.DataFrame(sums.to_dict(as_series=False), sums.schema)
        return {name: table for name, table in tables.items() if len(table)}

    def explain_gaps(self, traces: dict[str, pl.DataFrame]) -> None:
        notes, settings = self._learner.notes, self.settings
        if not self.find(Gain):
            return
        if "gain" not in traces:
            notes.remark(
                "no gain",
                f"there is no gain yet: it is probed once in {settings.gain_period:,} updates. "
                "For a short run, give `updates` or `gain_period`.",
            )
        elif settings.single and "single" not in {
            *notes.left_out,
            *traces["gain"]["estimator"].unique(),
        }:
            notes.remark(
                "no single",
                f"there is no `single` gain yet: it waits for {settings.single_after:,} steps of "
                "the optimiser (`single_after`), while its second moment is raw.",
            )

    def without_left_out(self, traces: dict[str, pl.DataFrame]) -> dict[str, pl.DataFrame]:
        """Also less those from before a restart."""
        gone = {name for one in self._learner.notes.left_out for name in _TRACES.get(one, ())}
        return {name: table for name, table in traces.items() if name not in gone}

    def _holders(self) -> dict[str, Any]:
        """Whatever has fixed its states for good."""
        holders: dict[str, Any] = {"rank": self.find(WaitingRank), "churn": self.find(Churn)}
        holders["capacity"] = self.find(WaitingCapacity)
        return {name: getattr(p, "states", p) for name, p in holders.items() if p is not None}

    def fixed_states(self) -> dict[str, list[torch.Tensor]]:
        """What a restart needs in order to measure on the same states."""
        return {
            name: [torch.from_numpy(one.pairs if name == "rank" else one.index), *one.frames.parts]
            for name, one in self._holders().items()
            if (one.fixed if name == "rank" else one.complete)
        }

    def restore(self, fixed: Mapping[str, list[torch.Tensor]]) -> None:
        for name, holder in self._holders().items():
            if name in fixed:
                index, *parts = fixed[name]
                holder.frames = Copied(parts, self._learner.data)
                if name == "rank":
                    holder.pairs, holder.stacks = index.numpy(), np.arange(len(parts[0]))
                    holder.fixed = True
                else:
                    holder.index, holder.all_there_are = index.numpy(), True
