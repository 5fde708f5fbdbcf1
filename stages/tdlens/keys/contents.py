"""A digest of what a data file holds, which saving the same arrays again leaves unchanged."""

import hashlib
import json
import re
import zlib
from io import BytesIO
from pathlib import Path
from zipfile import BadZipFile, ZipFile, is_zipfile

from tdlens.store.records import checksum, fingerprint

_AGENT_MARK = "_stable_baselines3_version"
_AGENT_WEIGHTS = ("policy.pth", "pytorch_variables.pth")
_AGENT_SETTINGS = ("policy_kwargs", "exploration_rate")
"""What a Stable-Baselines3 agent acts by. The rest of its file is the state of its training."""


def contents(path: Path) -> str:
    """Of an archive's members, as torch, NumPy and Stable-Baselines3 write; else of the bytes."""
    try:
        with ZipFile(path) as archive:
            return _of_archive(archive)
    except (BadZipFile, RuntimeError, zlib.error):  # No archive, an encrypted one or a damaged one.
        return checksum(path)


def _of_archive(archive: ZipFile) -> str:
    names = archive.namelist()
    if _AGENT_MARK in names:
        weights = [_of_member(archive, name) for name in _AGENT_WEIGHTS if name in names]
        return fingerprint([weights, _agent_settings(archive)])
    # torch puts all in a folder that is named after the file, and stamps each save.
    folder = next((n.removesuffix("data.pkl") for n in names if n.endswith("/data.pkl")), "")
    kept = [name for name in names if name != f"{folder}.data/serialization_id"]
    return fingerprint({name.removeprefix(folder): _of_member(archive, name) for name in kept})


def _of_member(archive: ZipFile, name: str) -> str:
    member = archive.read(name)
    if name.endswith(".pth") and is_zipfile(BytesIO(member)):
        return _of_archive(ZipFile(BytesIO(member)))
    return hashlib.sha256(member).hexdigest()


def _agent_settings(archive: ZipFile) -> str:
    """As text, without the pickles and the addresses in memory that differ from save to save."""
    data = json.loads(archive.read("data"))
    text = json.dumps([data.get(key) for key in _AGENT_SETTINGS], sort_keys=True)
    return re.sub(r'":serialized:": "[^"]*"| at 0x[0-9a-fA-F]+', "", text)
