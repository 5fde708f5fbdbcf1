"""`vouched.json`: the code that is known to give the present version of each job's results."""

from pathlib import Path
from typing import Any

from typing_extensions import Self

from tdlens.settings import Settings, Values, explained
from tdlens.store.records import check_version

FORMAT_VERSION = 1
PATH = Path(__file__).with_suffix(".json")


class Correction(Settings):
    """A change of results, which raises the version of the jobs that it touches."""

    why: str
    code: dict[str, str]
    """Each kind of job that it touches, with the digest of the code that first gave the results."""
    only: dict[str, list[Any]]
    """A touched job has one of the values listed for each of these settings; any, if none is."""

    def touches(self, kind: str, settings: Values) -> bool:
        return kind in self.code and all(
            settings.get(key) in values if values else settings.get(key)
            for key, values in self.only.items()
        )


class Vouched(Settings):
    format_version: int = FORMAT_VERSION
    corrections: list[Correction]
    """Oldest first."""
    modules: dict[str, str]
    """The digest of each module that any job runs."""

    @classmethod
    def read(cls) -> Self:
        with explained(f"{PATH} (after a merge, take either side and run `tdlens vouch`)"):
            vouched = cls.model_validate_json(PATH.read_bytes())
        check_version(PATH, vouched.format_version, FORMAT_VERSION)
        return vouched

    def write(self) -> None:
        PATH.write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")
