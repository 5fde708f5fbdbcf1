"""A Lens's folder: its traces, its record, and the states that a restart measures on."""

import platform
import shutil
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor

from tdlens.errors import UserError
from tdlens.lens.episodes import on_host
from tdlens.store.layout import RECORD
from tdlens.store.records import Record, checksum, fingerprint
from tdlens.store.traces import read_trace, write_traces

Traces = dict[str, pl.DataFrame]
_STATES, _DRAFT, _READY = "states.npz", ".saving", "record.ready"


@cache
def _versions() -> dict[str, str]:
    found = {"python": platform.python_version()}
    for name in ("tdlens", "tdlens-light", "gymnasium", "numpy", "polars", "torch"):
        with suppress(PackageNotFoundError):
            found[name] = version(name)
    return found


class Folder:
    def __init__(self, path: str | Path, resume: bool) -> None:
        self.path = Path(path).absolute()
        self.record: Record | None = None
        """Of the run that this one continues."""
        self._earlier: Traces = {}
        self._fixed: set[str] = set()
        if resume and (self.path / _DRAFT).exists():
            self._move_in()
        if resume and (self.path / RECORD).exists():
            self.record = Record.read(self.path / RECORD)
        elif any(self.path.glob("*")):
            again = " To continue its run, give `resume=True`." * (self.path / RECORD).exists()
            raise UserError(f"{path} is not empty. Choose another folder, or delete it.{again}")

    def read_until(self, update: int) -> None:
        """What was measured later belongs to training that a restart has lost; at −1, all."""
        assert self.record is not None
        self._earlier = {}
        for name in self.record.files if update >= 0 else ():
            table = read_trace(self.record.verified(name, self.path / name))
            timed = "update" in table.columns
            self._earlier[Path(name).stem] = (
                table.filter(pl.col("update") <= update) if timed else table
            )

    def fixed_states(self) -> dict[str, list[Tensor]]:
        fixed: dict[str, list[Tensor]] = {}
        if (self.path / _STATES).exists():
            with np.load(self.path / _STATES) as arrays:
                for name in sorted(arrays):
                    fixed.setdefault(name.partition("_")[0], []).append(
                        torch.from_numpy(arrays[name])
                    )
        self._fixed = set(fixed)
        return fixed

    def with_earlier(self, traces: Traces) -> Traces:
        whole = self._earlier | traces
        for name in self._earlier.keys() & traces.keys():
            both = pl.concat([self._earlier[name], traces[name]], how="diagonal_relaxed")
            if name == "delta_by_age":
                bins = both.group_by("age", "low", "high").agg(pl.sum("count"))
                whole[name] = bins.sort("age", "low")
            elif "update" in both.columns:
                whole[name] = both
        return {name: table for name, table in whole.items() if len(table)}

    def write(
        self,
        traces: Traces,
        settings: dict[str, Any],
        results: dict[str, Any],
        device: torch.device,
        fixed: Mapping[str, list[Tensor]],
    ) -> None:
        """All is written to a draft first, so that a kill leaves the old save or the new."""
        (draft := self.path / _DRAFT).mkdir(parents=True, exist_ok=True)
        self._move_in()
        draft.mkdir()
        write_traces(draft, traces)
        files = {path.name: checksum(path) for path in sorted(draft.iterdir())}
        if fixed.keys() - self._fixed:
            _write_states(draft / _STATES, fixed)
        record = Record(
            fingerprint(files), settings, {}, "", device.type, _versions(), results, files
        )
        record.write(draft / "record.partial")
        (draft / "record.partial").replace(draft / _READY)
        self._move_in()
        self._fixed |= fixed.keys()

    def _move_in(self) -> None:
        """A draft that is complete replaces the files. Any other is dropped."""
        draft, old = self.path / _DRAFT, self.path / RECORD
        if (draft / _READY).exists():
            stale = Record.read(old).files.keys() if old.exists() else set()
            for name in stale - Record.read(draft / _READY).files.keys():
                (self.path / name).unlink(missing_ok=True)
            for path in [path for path in draft.iterdir() if path.name != _READY]:
                path.replace(self.path / path.name)
            (draft / _READY).replace(old)
        shutil.rmtree(draft)


def _write_states(path: Path, fixed: Mapping[str, list[Tensor]]) -> None:
    """As `np.savez_compressed` would, at a fifth of its time."""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, parts in fixed.items():
            for place, part in enumerate(parts):
                with archive.open(f"{name}_{place}.npy", "w", force_zip64=True) as file:
                    np.lib.format.write_array(file, on_host(part))
