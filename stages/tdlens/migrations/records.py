"""An old job's record, brought up to date: the settings that it lacks, its code's name, its key.

The two releases hashed the syntax trees of tdlens and of a job's plug-ins together. Only that hash
can tell whether a plug-in has been edited since, so `first_release.json.xz` keeps those of tdlens.
"""

import json
import lzma
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from tdlens.jobs import JobSettings
from tdlens.keys.code import Source
from tdlens.keys.identity import Code, key_of
from tdlens.migrations.faults import Faults
from tdlens.migrations.settings import earlier_forms, filled
from tdlens.store.records import Record, fingerprint

_SECOND_RELEASE = {
    "expert": "d84b3cfc432eb301cd76dcedc37c2961e0587e70ff531221433cc0cb09b3a410",
    "rollout": "4c816e64888648919a2b236003f0aded13d693fbe0e93c3acdaa8330f03f35e3",
    "offline": "4b92f4e29d5a8d3d7c8f46978f3d902a7dfce69a1035ebee40e9d914ad7c0341",
    "online": "3513c696243b4acd7acac7d2d97ae2c6f69b51f2ca63f352eb7210a3612bc7ef",
    "gridworld": "e7bdef53c60afa61fcb6fcf65a44cee04734d66757b31e2dabac75791c008844",
}
"""What stood for tdlens in the jobs that it corrected. Its other jobs kept the first's digest."""

Found = TypeVar("Found")


@cache
def _first_release() -> Any:
    return json.loads(
        lzma.decompress(Path(__file__).with_name("first_release.json.xz").read_bytes())
    )


class Migrator:
    """For any number of jobs, from one reading of their plug-ins."""

    def __init__(self) -> None:
        self._source = Source()
        self._faults = Faults(self._source)
        self._digests = cache(self._released_digests)

    def migrated(self, record: Record, settings: JobSettings, code: Code) -> Record:
        """A record as it would be written today, if it is of this job and its results hold.

        Any other keeps what tells it from this job, and so gets another key than the job's.
        """
        values = filled(record.settings, settings.plain(), settings.kind.name)
        name = record.code
        if name == code.verbatim:
            name = code.digest
        elif name not in code.versions and self._holds(settings, name):
            name = code.versions[0]
        return replace(record, key=key_of(values, name, record.inputs), settings=values, code=name)

    def find(
        self,
        settings: JobSettings,
        code: Code,
        inputs: dict[str, str],
        look: Callable[[str], Found | None],
    ) -> Found | None:
        """What `look` finds under a job's key, or else under an earlier one whose results hold."""
        released, *later = earlier_forms(settings.plain(), settings.kind.name)
        for values in (settings.plain(), *later):
            if found := look(key_of(values, code.digest, inputs)):
                return found
        if found := look(key_of(settings.plain(), code.verbatim, inputs)):
            return found
        if code.digest == code.versions[0]:
            for name in self._digests(settings.kind.name, settings.plugin_modules()):
                if (found := look(key_of(released, name, inputs))) and self._holds(settings, name):
                    return found
        return None

    def fault(self, settings: JobSettings, stored: str) -> str:
        """What is wrong with such a job, if a release stored it under the code `stored`."""
        digests = self._digests(settings.kind.name, settings.plugin_modules())
        if stored not in digests:
            return ""
        return "; and ".join(self._faults.of(settings, first_release=stored == digests[0]))

    def _holds(self, settings: JobSettings, stored: str) -> bool:
        digests = self._digests(settings.kind.name, settings.plugin_modules())
        return stored in digests and not self.fault(settings, stored)

    def _released_digests(self, kind: str, named: tuple[str, ...]) -> list[str]:
        """What the first release and the second called a job's code, with today's plug-ins."""
        theirs = self._source.plugged(*named)
        plugged = {name: module.outline for name, module in theirs.items()}
        if theirs:
            plugged |= self._source.plugin_data
        modules, entries = _first_release()["modules"], _first_release()["entries"]
        imports = [entries.get(kind), *named, *(n for one in theirs.values() for n in one.imports)]
        needed = {name for root in imports if root in modules for name in modules[root]["needs"]}
        digests = [fingerprint({name: modules[name]["outline"] for name in needed} | plugged)]
        if kind in _SECOND_RELEASE:
            digests.append(fingerprint([_SECOND_RELEASE[kind], plugged]))
        return digests
