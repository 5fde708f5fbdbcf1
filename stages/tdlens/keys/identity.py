"""The part of a job's key that stands for its code.

Code that is vouched for is named by its results version, which outlives releases. Any other code is
named by its digest, so that an edit never gets old numbers.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tdlens import plugins
from tdlens.jobs import Kind
from tdlens.keys.code import Module, Source, Stamps, digest, is_ours, untouched
from tdlens.keys.version1 import first_digest
from tdlens.keys.vouched import Vouched
from tdlens.store.records import fingerprint

_WORKER = ("tdlens.fanout.worker", "tdlens.fanout.environment")
"""These set up every job's arithmetic. What they import only does bookkeeping."""


@dataclass(frozen=True)
class Code:
    versions: tuple[str, ...]
    """What stands for this job's code in each results version, the present one last."""
    reasons: tuple[str, ...]
    """Why each version but the last was superseded."""
    stamps: Stamps

    @property
    def digest(self) -> str:
        return self.versions[-1]

    def why_not(self, stored: str) -> str:
        """Why a result whose record names the code `stored` is out of date."""
        if stored in self.versions:
            return "; and ".join(self.reasons[self.versions.index(stored) :])
        return "their plug-ins, or the code that they run, changed"


class Identities:
    """Names the code of any number of jobs, from one reading of the files."""

    def __init__(self) -> None:
        self.source, self.vouched = Source(), Vouched.read()
        self._known: dict[object, Code] = {}

    def modules(self, kind: Kind) -> dict[str, Module]:
        """All that a job of this kind runs, plug-ins aside."""
        worker = {name: module for name in _WORKER if (module := self.source.module(name))}
        return self.source.imported(kind.entry) | worker

    def of(self, kind: Kind, settings: Mapping[str, Any]) -> Code:
        named = tuple(plugins.parse(path)[0] for path in plugins.named_in(settings))
        touched = tuple(c.touches(kind.name, settings) for c in self.vouched.corrections)
        if (mark := (kind, named, touched)) not in self._known:
            self._known[mark] = self._identify(*mark)
        return self._known[mark]

    def _identify(self, kind: Kind, named: tuple[str, ...], touched: tuple[bool, ...]) -> Code:
        ours, reached = self.modules(kind), self.source.imported(*named)
        theirs = {name: module for name, module in reached.items() if not is_ours(name)}
        ours |= {name: module for name, module in reached.items() if is_ours(name)}
        plugged = {name: module.outline for name, module in theirs.items()}
        if theirs:
            plugged |= self.source.plugin_data
        imports = [*named, *(name for module in theirs.values() for name in module.imports)]
        versions, reasons = [first_digest(kind.name, imports, plugged)], []
        for correction, touches in zip(self.vouched.corrections, touched, strict=True):
            if touches:
                versions.append(fingerprint([correction.code[kind.name], plugged]))
                reasons.append(f"results version {len(versions)} corrects them: {correction.why}")
        if edited := [n for n in sorted(ours) if self.vouched.modules.get(n) != ours[n].digest]:
            versions.append(fingerprint([digest(ours), plugged]))
            more = f" and {len(edited) - 3} more" * (len(edited) > 3)
            reasons.append(
                f"{', '.join(edited[:3])}{more} changed. If that changes no result, press Ctrl-C "
                "and run `tdlens vouch`"
            )
        return Code(tuple(versions), tuple(reasons), self.source.stamps)


def is_current(code: Code, kind: Kind, settings: Mapping[str, Any]) -> bool:
    """Whether the files still hold the code that a job was planned with."""
    return untouched(code.stamps) or Identities().of(kind, settings).digest == code.digest
