"""One job's record and traces, as the report reads them."""

from collections import ChainMap
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import polars as pl
from typing_extensions import Self

from tdlens.migrations.settings import filled
from tdlens.params.schema import GROUPS
from tdlens.store.layout import RECORD, JobStore
from tdlens.store.records import Record
from tdlens.store.traces import read_trace

DEFAULTS = {key: value for group in GROUPS for key, value in group.pick({}).plain().items()}


class Untestable(Exception):
    """These runs cannot answer the question. The message says why."""


@dataclass(frozen=True, eq=False)
class Stored:
    """One job's record and traces."""

    store: JobStore
    name: str
    record: Record

    @classmethod
    def open(cls, store: JobStore, name: str) -> Self:
        return cls(store, name, Record.read(store.path(name, RECORD)))

    @property
    def game(self) -> str:
        return self.record.settings["game"]

    @property
    def seed(self) -> int:
        return self.record.settings["seed"]

    @property
    def diverged_at(self) -> int | None:
        return self.record.results.get("diverged_at")

    def setting(self, key: str) -> Any:
        """As it ran. One that could not affect it has today's default."""
        return ChainMap(filled(self.record.settings, [key]), DEFAULTS)[key]

    def has(self, trace: str) -> bool:
        return f"{trace}.parquet" in self.record.files

    def trace(self, trace: str, *needed: str) -> pl.DataFrame:
        """`needed` are columns that an older release may not have written."""
        if not self.has(trace):
            raise Untestable(f"its runs did not record `{trace}`")
        table = self._read(f"{trace}.parquet")
        if missing := [column for column in needed if column not in table.columns]:
            raise Untestable(f"its runs did not record `{missing[0]}`")
        return table

    def _read(self, file: str) -> pl.DataFrame:
        return read_trace(self.record.verified(file, self.store.path(self.name, file)))


def updates_of(run: Stored) -> int:
    if "updates" not in run.record.results:
        raise Untestable("its runs train no network")
    return run.record.results["updates"]


Scalar = Callable[[Stored], float]
"""One number for each run."""
