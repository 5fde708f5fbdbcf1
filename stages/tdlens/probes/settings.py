"""All probes' settings as one class, and what planning a run asks of their declarations.

`params.yaml` explains each key.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

from tdlens import plugins
from tdlens.probes.base import BURN_IN, NEAR
from tdlens.probes.declarations import Demand, Footprint, Workload
from tdlens.probes.registry import BUILT_IN, composed
from tdlens.settings import Settings

__all__ = ["BURN_IN", "NEAR", "Probing"]


def _paths(value: str) -> str:
    for path in plugins.split(value):
        plugins.parse(path)
    return value


class _Plugged(Settings):
    probe: Annotated[str, AfterValidator(_paths)] = ""


if TYPE_CHECKING:

    class _Declared(_Plugged):
        def __getattr__(self, key: str) -> Any: ...

else:
    _Declared = composed("_Declared", *(kind.Options for kind in BUILT_IN), _Plugged)


class Probing(_Declared):
    """What is measured, and how often."""

    def demands(self, run: Workload) -> Iterator[Demand]:
        for kind in BUILT_IN:
            yield from kind.demands(self, run)

    def footprint(self, run: Workload) -> Footprint:
        each = [kind.footprint(self, run) for kind in BUILT_IN]
        return Footprint(*map(sum, zip(*each, strict=True)))

    def when_timed(self) -> "Probing":
        """With measurements short enough for `tdlens plan` to time."""
        short = {key: value for kind in BUILT_IN for key, value in kind.when_timed(self).items()}
        return self.model_copy(update=short)


SWITCHES = tuple(
    dict.fromkeys(
        kind.switch
        for kind in BUILT_IN
        if kind.switch and Probing.model_fields[kind.switch].annotation is int
    )
)
"""The periods and counts that turn a probe off by being 0."""
LEFT_TO_SIZES = frozenset(key for kind in BUILT_IN for key in kind.left_to_sizes)
ON_TRIAL = {key: value for kind in BUILT_IN for key, value in kind.on_trial.items()}
IN_BENCHMARK = {key: value for kind in BUILT_IN for key, value in kind.in_benchmark.items()}


def unread(values: Mapping[str, Any], classifier: bool) -> set[str]:
    """The probes' keys that cannot affect a run with these values."""
    idle: set[str] = set()
    read: set[str] = set()
    foreign: set[str] = set()
    for kind in BUILT_IN:
        keys = set(kind.Options.names())
        details = keys - {kind.switch} if kind.details is None else set(kind.details)
        if kind.switch and not values[kind.switch]:
            idle |= details
        else:
            read |= details
        if classifier and kind.only_values:
            foreign |= keys
    return idle - read | foreign
