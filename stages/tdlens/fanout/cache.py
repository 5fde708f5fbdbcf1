"""DVC's cache, read as a store of jobs.

DVC does not bring back a `persist` output by itself, and `dvc.lock` names only the last version of
each. But the cache lists every version that was ever recorded or pulled, on any branch.
"""

import hashlib
import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from tdlens.errors import UserError
from tdlens.store.layout import RECORD, JobStore
from tdlens.store.records import Record, checksum


def _dvc_folder() -> Path | None:
    """The stages' commands also run in a folder without DVC."""
    folders = (folder / ".dvc" for folder in (Path.cwd(), *Path.cwd().parents))
    return next(filter(Path.is_dir, folders), None)


def dvc_setting(section: str, key: str) -> str | None:
    """`Config.from_cwd` would import most of DVC."""
    from dvc.config import Config

    value: str | None = Config(_dvc_folder())[section].get(key)
    return value


class Cache:
    @cached_property
    def _objects(self) -> Path:
        return Path(dvc_setting("cache", "dir") or ".dvc/cache", "files", "md5")

    def _object(self, md5: str) -> Path:
        return self._objects / md5[:2] / md5[2:]

    @cached_property
    def _versions(self) -> dict[str, set[str]]:
        """The MD5 of every version of each file, by its path within an output."""
        versions: dict[str, set[str]] = {}
        for listing in self._objects.glob("*/*.dir") if _dvc_folder() else ():
            try:
                entries = json.loads(listing.read_bytes())
            except (OSError, ValueError):  # A shared cache holds other people's files too.
                continue
            for entry in entries:
                versions.setdefault(entry["relpath"], set()).add(entry["md5"])
        return versions

    def _candidates(self, store: JobStore, job: str, file: str) -> Iterator[Path]:
        path = store.path(job, file)
        (within,) = (path.relative_to(f) for f in store.folders() if path.is_relative_to(f))
        objects = map(self._object, sorted(self._versions.get(within.as_posix(), ())))
        return filter(Path.exists, objects)

    def find(self, store: JobStore, job: str, key: str) -> tuple[Record, dict[str, Path]] | None:
        """A job's record, and where each of its files lies, if all are there and sound."""
        for path in self._candidates(store, job, RECORD):
            try:
                record = Record.read(path)
            except UserError:
                continue
            if record.key != key:
                continue
            paths = {}
            for file, wanted in record.files.items():
                sound = (p for p in self._candidates(store, job, file) if checksum(p) == wanted)
                if found := next(sound, None):
                    paths[file] = found
            if len(paths) == len(record.files):
                return record, paths | {RECORD: path}
        return None

    def holds(self, path: Path) -> bool:
        """Whether an output that DVC has recorded has a file with these bytes."""
        with path.open("rb") as file:
            md5 = hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
        return md5 in self._listed and self._object(md5).exists()

    @cached_property
    def _listed(self) -> set[str]:
        return set().union(*self._versions.values())
