"""The part of a job's key that stands for its code.

Code that is vouched for is named by its results version, which outlives releases. Any other code is
named by its digest, so that an edit never gets old numbers.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from tdlens import plugins
from tdlens.jobs import Kind
from tdlens.keys.code import Module, Source, Stamps, digest, is_ours, untouched
from tdlens.keys.helpers import helpers
from tdlens.keys.traits import plugin_traits
from tdlens.keys.unrecorded import resolved
from tdlens.keys.version1 import first_digest
from tdlens.keys.vouched import Vouched
from tdlens.store.records import fingerprint

_WORKER = ("tdlens.fanout.worker", "tdlens.fanout.environment")
"""These set up every job's arithmetic. What they import only does bookkeeping."""
_EDITED = "their plug-ins, or the code that they run, changed"


@dataclass(frozen=True)
class Code:
    digest: str
    corrected: dict[str, list[str]]
    """What stood for the same files in earlier releases, with why that is out of date."""
    unvouched: dict[str, str]
    """What would stand for them but for edits to tdlens, with what to do about those."""
    stamps: Stamps

    def why_not(self, stored: str) -> str:
        """Why a result whose record names the code `stored` is out of date."""
        reasons = [*self.corrected.get(stored, ()), self.unvouched.get(stored, "")]
        return "; and ".join(filter(None, reasons)).rstrip(".") or _EDITED


class Identities:
    """Names the code of any number of jobs, from one reading of the files."""

    def __init__(self) -> None:
        self.source, self.vouched = Source(), Vouched.read()
        self._known: dict[object, Code] = {}
        self._traits = cache(lambda own: plugin_traits(self.source, dict(own)))
        self._helpers = cache(partial(helpers, self.source))

    def modules(self, kind: Kind) -> dict[str, Module]:
        """All that a job of this kind runs, plug-ins aside."""
        worker = {name: module for name in _WORKER if (module := self.source.module(name))}
        return self.source.imported(kind.entry) | worker

    def facts(self, kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
        """All that a correction may select a job by."""
        own = tuple((key, settings.get(key)) for key in plugins.KEYS)
        return resolved(kind, settings) | self._traits(own)

    def of(self, kind: Kind, settings: Mapping[str, Any]) -> Code:
        named = tuple(plugins.parse(path)[0] for path in plugins.named_in(settings))
        facts = self.facts(kind.name, settings)
        touched = tuple(c.touches(kind.name, facts) for c in self.vouched.corrections)
        if (mark := (kind, named, touched)) not in self._known:
            self._known[mark] = self._identify(*mark)
        return self._known[mark]

    def _identify(self, kind: Kind, named: tuple[str, ...], touched: tuple[bool, ...]) -> Code:
        ours, theirs = self.modules(kind), self.source.plugged(*named)
        ours |= {name: one for name, one in self.source.imported(*named).items() if is_ours(name)}
        plugged = {name: module.outline for name, module in theirs.items()}
        if theirs:
            plugged |= self.source.plugin_data
        imports = [*named, *(name for module in theirs.values() for name in module.imports)]
        present = first_digest(kind.name, imports, plugged)
        steps: list[tuple[str, str]] = []
        for correction, touches in zip(self.vouched.corrections, touched, strict=True):
            if touches:
                why = f"results version {len(steps) + 2} corrects them: {correction.why}"
                steps.append((present, why))
                present = fingerprint([correction.code[kind.name], plugged])
        corrected = {old: [why for _, why in steps[at:]] for at, (old, _) in enumerate(steps)}
        unvouched = {}
        if edited := [n for n in sorted(ours) if self.vouched.modules.get(n) != ours[n].digest]:
            advice = (
                f"{_some(edited)} changed. If that changes no result, stop here and run "
                "`tdlens vouch`"
            )
            unvouched = dict.fromkeys([*corrected, present], advice)
            present = fingerprint([digest(ours), plugged])
        return self._with_helpers(Code(present, corrected, unvouched, self.source.stamps), named)

    def _with_helpers(self, code: Code, named: tuple[str, ...]) -> Code:
        """The first releases left helpers out, so a job without any keeps its key."""
        if not (found := self._helpers(named)):
            return code

        def covering(bare: str) -> str:
            return fingerprint([bare, found, self.source.plugin_data])

        why = f"their keys now cover what their plug-ins import ({_some(list(found))})"
        bare = [*code.corrected, *code.unvouched, code.digest]
        corrected = {old: [*code.corrected.get(old, ()), why] for old in bare}
        corrected |= {covering(old): reasons for old, reasons in code.corrected.items()}
        unvouched = code.unvouched | {covering(old): say for old, say in code.unvouched.items()}
        return Code(covering(code.digest), corrected, unvouched, code.stamps)


def _some(names: list[str]) -> str:
    if len(names) > 3:
        return f"{', '.join(names[:3])} and {len(names) - 3} more"
    return ", ".join(names)


def is_current(code: Code, kind: Kind, settings: Mapping[str, Any]) -> bool:
    """Whether the files still hold the code that a job was planned with."""
    return untouched(code.stamps) or Identities().of(kind, settings).digest == code.digest
