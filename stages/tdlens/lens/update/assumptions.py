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
        self.failed: set[Assumption] = set()

    def in_use(self, assumption: Assumption) -> list[str]:
        """The measures that are switched on, and make it."""
        return [name for probe in self._on for name in _in_use(probe, assumption)]

    def still_needed(self, assumption: Assumption) -> bool:
        """Whether any of those has not been left out."""
        left_out = self._notes.left_out
        going = (probe for probe in self._on if not stopped(type(probe), left_out))
        return any(self.made_by(probe, assumption) for probe in going)

    def made_by(self, probe: Probe, assumption: Assumption) -> bool:
        """Whether this probe makes it, for a measure that has not been left out."""
        return any(name not in self._notes.left_out for name in _in_use(probe, assumption))

    def switches(self, assumption: Assumption) -> list[str]:
        """The settings that turn off the probes that make it."""
        kinds = (type(probe) for probe in self._on)
        return [kind.switch for kind in kinds if kind.switch and assumption in kind.assumes]

    def fail(self, assumption: Assumption, why: str) -> None:
        """Leaves out every measure that makes it."""
        self.fail_each([assumption], why)

    def fail_each(self, assumptions: list[Assumption], why: str) -> None:
        self.failed.update(assumptions)
        names = (name for kind in self._kinds for one in assumptions for name in _making(kind, one))
        self._notes.leave_out(*dict.fromkeys(names), why=why)

    def fail_all(self, why: str) -> None:
        """The Lens does not run the model as the loop does, so no measure stands."""
        self._notes.leave_out(*(title_of(type(probe)) for probe in self._on), why=why)


def _making(kind: type[Probe], assumption: Assumption) -> Iterator[str]:
    if assumption in kind.assumes:
        yield title_of(kind)
    yield from (part for part, made in kind.parts_assume.items() if assumption in made)


def _in_use(probe: Probe, assumption: Assumption) -> list[str]:
    off = probe.parts_off(probe.settings)
    return [name for name in _making(type(probe), assumption) if name not in off]
