"""The JSON record that says how a job's files were made, and guards them with checksums."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from typing_extensions import Self

from tdlens.errors import UserError
from tdlens.settings import Values

FORMAT_VERSION = 1
Results = dict[str, Any]
"""What a job says of its files, such as the digest of its arrays. Each kind has its own keys."""


class DamagedError(UserError):
    """A stored file is not what was written."""

    def __init__(self, path: Path, problem: str) -> None:
        super().__init__(
            f"{path} {problem}. Restore it with `dvc checkout --force` or `dvc pull --force`, "
            "or delete it and run `dvc repro` to compute it again."
        )


def check_version(path: Path, found: object, newest: int) -> None:
    """Refuse a format that this release does not know."""
    if not isinstance(found, int) or found < 1:
        raise DamagedError(path, "has no format version")
    if found > newest:
        raise UserError(
            f"{path} has format version {found}, but this tdlens reads versions up to {newest}. "
            "Upgrade tdlens."
        )


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**18):
            digest.update(block)
    return digest.hexdigest()


def fingerprint(value: Any) -> str:
    """The SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@dataclass(frozen=True)
class Record:
    key: str
    settings: Values
    inputs: dict[str, str]
    """A digest of the arrays in each input."""
    code: str
    device: str
    versions: dict[str, str]
    results: Results
    files: dict[str, str]
    """Each file's name with its SHA-256."""

    def write(self, path: Path) -> None:
        body = {"format_version": FORMAT_VERSION, **asdict(self)}
        text = json.dumps({**body, "checksum": fingerprint(body)}, indent=1, sort_keys=True)
        path.write_text(text + "\n", encoding="utf-8")

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            body = dict(json.loads(path.read_bytes()))
        except FileNotFoundError:
            raise _missing(path) from None
        except (ValueError, TypeError):
            raise DamagedError(path, "is not a record") from None
        stated = body.pop("checksum", None)
        intact = stated == fingerprint(body)
        check_version(path, body.pop("format_version", None), FORMAT_VERSION)
        if not intact:
            raise DamagedError(path, "does not match its checksum")
        return cls(**body)

    def verified(self, name: str, path: Path) -> Path:
        """`path`, once it is known to hold the bytes that were recorded as `name`."""
        if not path.exists():
            raise _missing(path)
        if checksum(path) != self.files[name]:
            raise DamagedError(path, "does not match its checksum")
        return path


def _missing(path: Path) -> UserError:
    return UserError(f"{path} is missing. Fetch it with `dvc pull`, or run `dvc repro`.")
