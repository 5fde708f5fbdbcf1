"""Which measures a Lens must leave out, when its loop lacks what they assume."""

from collections.abc import Iterable, Iterator, Mapping

from tdlens.lens.notes import Notes
from tdlens.probes.base import Probe
from tdlens.probes.declarations import Assumption


def title_of(kind: type[Probe]) -> str:
    return kind.title or kind.__name__


def stopped(kind: type[Probe], left_out: Mapping[str, str]) -> bool:
    return any(name in left_out for name in (title_of(kind), *kind.falls_with))


class Assumptions:
    def __init__(self, kinds: Iterable[type[Probe]], on: Iterable[Probe], notes: Notes) -> None:
        """`kinds` are all probes that there are, and `on` those that run."""
        # A warning names a measure ahead of those that fall with another.
        self._kinds = sorted(kinds, key=lambda kind: bool(kind.falls_with))
        self._on, self._notes = list(on), notes

    def in_use(self, assumption: Assumption) -> list[str]:
        """The measures that are switched on, and make it."""
        return [name for probe in self._on for name in _in_use(probe, assumption)]

    def still_needed(self, assumption: Assumption) -> bool:
        """Whether any of those has not been left out."""
        left_out = self._notes.left_out
        going = (probe for probe in self._on if not stopped(type(probe), left_out))
        return any(name not in left_out for probe in going for name in _in_use(probe, assumption))

    def switches(self, assumption: Assumption) -> list[str]:
        """The settings that turn off the probes that make it."""
        kinds = (type(probe) for probe in self._on)
        return [kind.switch for kind in kinds if kind.switch and assumption in kind.assumes]

    def fail(self, assumption: Assumption, why: str) -> None:
        """Leaves out every measure that makes it."""
        names = (name for kind in self._kinds for name in _making(kind, assumption))
        self._notes.leave_out(*dict.fromkeys(names), why=why)


def _making(kind: type[Probe], assumption: Assumption) -> Iterator[str]:
    if assumption in kind.assumes:
        yield title_of(kind)
    yield from (part for part, made in kind.parts_assume.items() if assumption in made)


def _in_use(probe: Probe, assumption: Assumption) -> list[str]:
    off = probe.parts_off(probe.settings)
    return [name for name in _making(type(probe), assumption) if name not in off]
