"""`unrecorded.json`: the value that a key or a record means when it leaves a setting out.

It lists the settings that are newer than the first release, so that adding one keeps the stored
keys. An entry never changes, whatever becomes of the setting's default.
"""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PATH = Path(__file__).with_suffix(".json")
TABLE: dict[str, dict[str, Any]] = json.loads(PATH.read_bytes())
"""By the name of each group of settings. `Emulator` stands for all of `Game`."""
GROUPS = {
    "expert": ("Rainbow", "Emulator"),
    "rollout": ("Recording", "Emulator"),
    "offline": ("Learning", "Probing", "Offline", "Unseen"),
    "online": ("Learning", "Probing", "Online", "Emulator"),
    "gridworld": ("Learning", "Probing", "Maze", "Offline", "Unseen"),
    "theory": ("Probing", "Maze", "Theory"),
}
"""Those that each kind of job reads."""


def unrecorded(*groups: str) -> dict[str, Any]:
    return {key: value for group in groups for key, value in TABLE.get(group, {}).items()}


def resolved(kind: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """A job's settings, with those that its key leaves out."""
    return unrecorded(*GROUPS.get(kind, ())) | dict(settings)


def extend(additions: Mapping[str, Mapping[str, Any]]) -> None:
    for group, values in additions.items():
        TABLE[group] = dict(values) | TABLE.get(group, {})
    PATH.write_text(json.dumps(TABLE, indent=1, sort_keys=True) + "\n", encoding="utf-8")
