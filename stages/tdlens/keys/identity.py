"""A job's key: a hash of its settings, its code and its inputs.

Code that is vouched for is named by its results version, which outlives releases. Any other code is
named by its digest, so that an edit never gets old numbers.
"""

from dataclasses import dataclass
from functools import cache, partial

from tdlens import plugins
from tdlens.jobs import JobSettings, Kind
from tdlens.keys.code import Module, Source, Stamps, digest, is_ours, untouched
from tdlens.keys.helpers import helpers
from tdlens.keys.vouched import Vouched
from tdlens.settings import Values
from tdlens.store.records import fingerprint

_WORKER = ("tdlens.fanout.worker", "tdlens.fanout.environment")
"""These set up every job's arithmetic. What they import only does bookkeeping."""
_EDITED = "their plug-ins, or the code that they run, changed"
ARGUMENT = "expert's argument "
"""What the name of an input starts with, if that argument of a user's expert leads to it."""


def key_of(settings: Values, code: str, inputs: dict[str, str]) -> str:
    """`code` and `inputs` are digests. An expert's file counts in place of the path to it."""
    if paths := {name.removeprefix(ARGUMENT) for name in inputs if name.startswith(ARGUMENT)}:
        module, name, arguments = plugins.parse(settings["expert"])
        others = {key: repr(value) for key, value in arguments.items() if key not in paths}
        settings = settings | {"expert": [module, name, others]}
    return fingerprint([settings, code, inputs])


@dataclass(frozen=True)
class Code:
    """What stands for the code that a job runs, with its plug-ins as they are now."""

    versions: tuple[str, ...]
    """A digest for each results version, oldest first; and one more after an unvouched edit."""
    reasons: tuple[str, ...]
    """Why each but the last is out of date."""
    vouched: bool
    verbatim: str
    """The digest that this very code has without vouching, which its earlier results may bear."""
    stamps: Stamps

    @property
    def digest(self) -> str:
        return self.versions[-1]

    def why_not(self, stored: str) -> str:
        """Why a result whose record names the code `stored` is out of date."""
        if stored not in self.versions:
            return _EDITED
        return "; and ".join(self.reasons[self.versions.index(stored) :]).rstrip(".")


def facts(settings: JobSettings) -> Values:
    """All that a correction may select a job by. `own_network` says that it is a plug-in."""
    values = settings.plain()
    return values | {f"own_{key}": plugins.is_plugin(values.get(key)) for key in plugins.KEYS}


class Identities:
    """Names the code of any number of jobs, from one reading of the files."""

    def __init__(self) -> None:
        self.source, self.vouched = Source(), Vouched.read()
        self._code = cache(self._identify)
        self._helpers = cache(partial(helpers, self.source))

    def modules(self, kind: Kind) -> dict[str, Module]:
        """All that a job of this kind runs, plug-ins aside."""
        worker = {name: module for name in _WORKER if (module := self.source.module(name))}
        return self.source.imported(kind.entry) | worker

    def of(self, settings: JobSettings) -> Code:
        kind, known = settings.kind, facts(settings)
        corrections = [one for one in self.vouched.corrections if one.touches(kind.name, known)]
        steps = tuple((one.code[kind.name], one.why) for one in corrections)
        return self._code(kind, settings.plugin_modules(), steps)

    def _identify(
        self, kind: Kind, named: tuple[str, ...], corrections: tuple[tuple[str, str], ...]
    ) -> Code:
        versions, reasons = [kind.name], []
        for code, why in corrections:
            versions.append(code)
            reasons.append(f"results version {len(versions)} corrects them: {why}")
        ours = self.modules(kind)
        ours |= {name: one for name, one in self.source.imported(*named).items() if is_ours(name)}
        if edited := [n for n in sorted(ours) if self.vouched.modules.get(n) != ours[n].digest]:
            versions.append(digest(ours))
            advice = "If that changes no result, stop here and run `tdlens vouch`"
            reasons.append(f"{some_of(edited)} changed. {advice}")
        theirs = {name: module.digest for name, module in self.source.plugged(*named).items()}
        theirs |= self._helpers(named)
        if theirs:
            theirs |= self.source.plugin_contents
        digests = tuple(fingerprint([version, theirs]) for version in versions)
        verbatim = fingerprint([digest(ours), theirs])
        return Code(digests, tuple(reasons), not edited, verbatim, self.source.stamps)


def some_of(names: list[str]) -> str:
    if len(names) > 3:
        return f"{', '.join(names[:3])} and {len(names) - 3} more"
    return ", ".join(names)


def is_current(code: Code, settings: JobSettings) -> bool:
    """Whether the files still hold the code that a job was planned with."""
    return untouched(code.stamps) or Identities().of(settings).digest == code.digest
