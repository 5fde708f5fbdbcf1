"""Choosing a run's probes and calling them, for the pipeline and the Lens alike."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import polars as pl

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.learning.protocols import Batch, Model, Update, require
from tdlens.probes import (
    capacity,
    churn,
    delta,
    distance,
    exact,
    features,
    fit,
    gain,
    gradients,
    held_out,
    interference,
    lasting,
    withheld,
)
from tdlens.probes.base import Probe
from tdlens.probes.settings import Probing

# A checkpoint knows a probe by its place, so a new one goes at the end.
PROBES: tuple[type[Probe] | None, ...] = (
    gain.Gain,
    lasting.LastingGain,
    delta.Delta,
    features.Features,
    gradients.GradientCosine,
    fit.ClassificationError,
    distance.GainByDistance,
    None,  # Users' own.
    withheld.WithheldError,
    exact.Exact,
    held_out.HeldOut,
    interference.Interference,
    churn.Churn,
    capacity.Capacity,
)


def choose(
    model: Model,
    settings: Probing,
    total: int,
    own: Iterable[Callable[..., Probe]] = (),
    instead: Iterable[type[Probe]] = (),
) -> Iterator[Probe]:
    """The probes that these settings ask for, and `own`. Those `instead` replace their parents."""
    variants = {variant.__base__: variant for variant in instead}
    named = [plugins.load_subclass(path, Probe) for path in plugins.split(settings.probe)]
    users: list[Any] = [*named, *own]
    for entry in PROBES:
        for make in [variants.get(entry, entry)] if entry else users:
            kind = getattr(make, "func", make)
            if not entry or entry.wanted(model, settings):
                require(model.objective.data, kind.needs, f"The probe `{kind.__name__}`")
                yield make(model, settings, total)


class Probes(tuple[Probe, ...]):
    def before(self, update: int, batch: Batch) -> None:
        for probe in self:
            probe.before(update, batch)

    def after(self, update: int, batch: Batch, result: Update) -> None:
        for probe in self:
            probe.after(update, batch, result)

    def traces(self) -> dict[str, pl.DataFrame]:
        return joined((probe, probe.traces()) for probe in self)


def joined(each: Iterable[tuple[Probe, dict[str, pl.DataFrame]]]) -> dict[str, pl.DataFrame]:
    """Several probes' traces, whose names must differ."""
    traces: dict[str, pl.DataFrame] = {}
    for probe, tables in each:
        for name, table in tables.items():
            if name in traces or not name.isidentifier():
                raise UserError(
                    f"`{type(probe).__name__}` cannot call a trace `{name}`. Choose a word that no "
                    "other probe uses."
                )
            traces[name] = table
    return traces
