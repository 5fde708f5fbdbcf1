"""A published replicate as one archive.

A run's traces are a dozen small files, which repeat much of every other run's. Compressed together,
they take about half the room.
"""

import tarfile
from collections.abc import Iterable
from lzma import LZMAError
from pathlib import Path

from filelock import FileLock

from tdlens.errors import UserError
from tdlens.store.records import check_version, checksum

FORMAT_VERSION = 1
FOLDER, _ENDING = "replicates", ".traces.tar.xz"


def archives(home: Path) -> list[Path]:
    return sorted((home / FOLDER).glob(f"*{_ENDING}"))


def pack(home: Path, name: str, jobs: Iterable[Path]) -> None:
    """Archive these folders of `home`, unless that is done. The same files give the same bytes."""
    if (archive := home / FOLDER / f"{name}{_ENDING}").exists():
        return
    archive.parent.mkdir(exist_ok=True)
    # Like traces lie side by side, within the compressor's reach.
    files = sorted((file.name, file) for job in jobs for file in (home / job).iterdir())
    draft, version = _receipt(archive).with_suffix(".draft"), str(FORMAT_VERSION)
    with tarfile.open(draft, "w:xz", pax_headers={"format_version": version}) as tar:
        for _, file in files:
            member = tarfile.TarInfo(file.relative_to(home).as_posix())
            member.size = file.stat().st_size
            with file.open("rb") as content:
                tar.addfile(member, content)
    draft.replace(archive)
    _receipt(archive).write_text(checksum(archive))


def unpack(home: Path) -> None:
    """Put the files of each new or changed archive into `data/`, where every reader looks."""
    for archive in archives(home):
        receipt, digest = _receipt(archive), checksum(archive)
        if _says(receipt, digest):
            continue
        with FileLock(receipt.with_name("unpacking.lock")):
            if not _says(receipt, digest):  # Another process may be reading it by now.
                _extract_all(archive, home)
                receipt.write_text(digest)


def _says(receipt: Path, digest: str) -> bool:
    return receipt.exists() and receipt.read_text() == digest


def _extract_all(archive: Path, home: Path) -> None:
    try:
        with tarfile.open(archive, "r:xz") as tar:
            check_version(archive, int(tar.pax_headers.get("format_version", 0)), FORMAT_VERSION)
            for member in tar:
                _extract(tar, member, home)
    except (tarfile.TarError, LZMAError, EOFError) as error:
        raise UserError(f"{archive} is damaged ({error}). Restore it from git.") from None


def _receipt(archive: Path) -> Path:
    return archive.parents[1] / "data" / f"{archive.name}.sha256"


def _extract(tar: tarfile.TarFile, member: tarfile.TarInfo, home: Path) -> None:
    """Someone else's archive must not write over a project's parameters or plug-ins."""
    path, content = (home / member.name).resolve(), member.isfile() and tar.extractfile(member)
    if not content or (home / "data").resolve() not in path.parents:
        raise tarfile.TarError(f"it holds {member.name}")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.read())
