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


@cache
def _new_defaults(groups: tuple[type[Settings], ...]) -> dict[str, Any]:
    return {
        name: field.get_default(call_default_factory=True)
        for group in groups
        for name, field in zip(group.names(), group.model_fields.values(), strict=True)
        if name not in _release()["settings"].get(group.__name__, ())
    }


def keyed(values: Mapping[str, Any], *groups: type[Settings]) -> dict[str, Any]:
    """The settings that enter a job's key and its record.

    A setting that version 1 lacks is left out while it has its default. So its default must keep
    the behaviour from before it existed.
    """
    new = _new_defaults(groups)
    return {key: value for key, value in values.items() if key not in new or value != new[key]}
