"""All probes' settings as one class, and what planning a run asks of their declarations.

`params.yaml` explains each key.
"""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import AfterValidator

from tdlens import plugins
from tdlens.probes.declarations import Demand, Workload
from tdlens.probes.registry import BUILT_IN, composed
from tdlens.settings import Settings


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
            if kind.is_on(self):
                yield from kind.demands(self, run)

    def on_trial(self) -> "Probing":
        """For a run of two updates: each probe that is on measures in it, with little work."""
        small = {}
        for key, field in type(self).model_fields.items():
            least = [bound.ge for bound in field.metadata if hasattr(bound, "ge")]
            if field.annotation is int and least:
                small[key] = min(getattr(self, key), 2 if key in SWITCHES else 4 * max(least))
        return self.but(**small)

    def unkeyed(self) -> set[str]:
        """Switches that are off, as by default, and that stay out of a run's key.

        So adding a probe changes no key. Only one with `details` has its switch in every key.
        """
        return {
            kind.switch
            for kind in BUILT_IN
            if kind.details is None and not (kind.is_on(self) or kind.is_on(_DEFAULTS))
        }


SWITCHES = tuple(
    dict.fromkeys(
        kind.switch
        for kind in BUILT_IN
        if kind.switch and Probing.model_fields[kind.switch].annotation is int
    )
)
"""The periods and counts that turn a probe off by being 0."""
LEFT_TO_SIZES = frozenset(key for kind in BUILT_IN for key in kind.left_to_sizes)
_DEFAULTS = Probing()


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
