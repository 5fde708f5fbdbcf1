"""What the keys of results version 1 were made from, at commit 2520add.

A key of that version hashes the outlines of our modules and of the job's plug-ins together. So
`version1.json.xz` keeps the outlines of ours, and the names of the settings. It never changes.
"""

import json
import lzma
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from tdlens.keys.unrecorded import unrecorded
from tdlens.settings import Settings
from tdlens.store.records import fingerprint


@cache
def _release() -> dict[str, Any]:
    return json.loads(lzma.decompress(Path(__file__).with_suffix(".json.xz").read_bytes()))


def first_digest(kind: str, imports: Iterable[str], plugged: Mapping[str, Any]) -> str:
    """Of a job whose plug-ins have the contents `plugged`, and import these modules."""
    modules, entries = _release()["modules"], _release()["entries"]
    if kind not in entries:
        return fingerprint([kind, plugged])
    roots = [modules[name] for name in (entries[kind], *imports) if name in modules]
    ours = {name: modules[name]["outline"] for root in roots for name in root["needs"]}
    return fingerprint(ours | dict(plugged))


def newer_settings(group: str, settings: type[Settings]) -> dict[str, Any]:
    """Those that version 1 lacks, with their present defaults."""
    first = ["game", "environment", "max_steps", *_release()["settings"].get(group, ())]
    fields = zip(settings.names(), settings.model_fields.values(), strict=True)
    return {
        name: field.get_default(call_default_factory=True)
        for name, field in fields
        if name not in first and not field.is_required()
    }


def keyed(values: Mapping[str, Any], *groups: type[Settings]) -> dict[str, Any]:
    """The settings that enter a job's key and its record: all that `unrecorded` does not imply."""
    implied = unrecorded(*(group.__name__ for group in groups))
    return {k: value for k, value in values.items() if k not in implied or value != implied[k]}
