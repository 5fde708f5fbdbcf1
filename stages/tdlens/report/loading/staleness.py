"""Whether stored results are still what the project asks for. Every reader of results asks here.

A result is stale if its stage would compute it again: for other settings, other code or other
inputs. Inputs that were not pulled cannot be checked, and nor can the code of a folder that has
none, such as a published one.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.fanout.expert_files import CHANGED, expert_files
from tdlens.fanout.job import Job
from tdlens.keys.identity import Identities
from tdlens.migrations.records import Migrator
from tdlens.migrations.settings import filled, lacking_controls
from tdlens.params.schema import SECTIONS, Params
from tdlens.planning import experts, rollouts, runs
from tdlens.store import layout
from tdlens.store.layout import RECORD, JobStore
from tdlens.store.records import Record

Place = tuple[JobStore, str]
"""A job's store, and its name there."""


class Stale(NamedTuple):
    message: str
    by_upgrade: bool = False
    """Whether the user has changed nothing, and this release corrects the result."""


class Expected:
    """The jobs that a size asks for, with the code that is here now."""

    def __init__(self, params: Params, size: str, studies: Iterable[str]) -> None:
        self._size, self._written = size, _written_keys(params, size)
        self._has_code = plugins.FOLDER.parent.is_dir()
        self._jobs, self._migrator = self._planned(params, studies), Migrator()
        self._seen: set[Place] = set()

    def require(self, records: Mapping[Place, Record], raw: bool = False) -> None:
        """Refuse stale results.

        What an earlier release stored must still open. So a caller that only hands over the `raw`
        data gets a warning if an upgrade alone has outdated it.
        """
        asked = [place for place in records if self._has_code or place in self._jobs]
        found = [stale for place in asked for stale in self._stale(place, records[place])]
        if refused := [stale for stale in found if not (raw and stale.by_upgrade)]:
            raise UserError(f"{refused[0].message} Run `dvc repro`.")
        if found:
            warnings.warn(f"tdlens: {found[0].message} Run `dvc repro`.", stacklevel=4)

    def difference(self, place: Place, record: Record, folder: Path = Path()) -> Stale | None:
        """How a record in this folder differs from its job, inputs aside."""
        path = folder / place[0].path(place[1], RECORD)
        return self._difference(path, self._jobs.get(place), record)

    def _stale(self, place: Place, record: Record | None) -> Iterator[Stale]:
        """Of a job, and of all that it was made from. One that was not pulled has no record."""
        if place in self._seen:
            return
        self._seen.add(place)
        job, path = self._jobs.get(place), place[0].path(place[1], RECORD)
        if record and (stale := self._difference(path, job, record)):
            yield stale
        for name, source in job.inputs.items() if job and self._has_code else ():
            if record and name not in record.inputs:  # It lacks that control.
                continue
            pulled = source.store.path(source.job, RECORD).exists()
            made = source.record() if pulled else None
            if (source.store, source.job) in self._jobs:
                yield from self._stale((source.store, source.job), made)
            if record and made and made.results.get("digest") != record.inputs.get(name):
                yield Stale(f"{path} was made from another {source.path} than is there now.")
            elif not pulled and source.store == layout.experts(self._size) and source.store.jobs():
                yield Stale(f"{path} was made with another expert than params.yaml asks for now.")

    def _difference(self, path: Path, job: Job | None, record: Record) -> Stale | None:
        if not job:
            return Stale(f"{path} is of a job that params.yaml no longer lists.")
        wanted = job.settings.plain()
        # A run that only lacks a control which nobody asked for is not wrong, and gets no verdict.
        unasked = set(lacking_controls(record.settings, wanted)) - self._written
        stored = filled(record.settings, wanted, job.settings.kind.name)
        if stored | {key: wanted[key] for key in unasked} != wanted:
            return Stale(f"{path} was made with other settings than params.yaml has now.")
        if not self._has_code:
            return None
        with suppress(UserError):  # An expert that cannot be made here cannot be checked.
            if not (loaded := expert_files(wanted).inputs).items() <= record.inputs.items():
                message = f"Results such as {path} are out of date, because {CHANGED}."
                return Stale(message, by_upgrade=not loaded.keys() & record.inputs.keys())
        code = self._identities.of(job.settings)
        name = self._migrator.migrated(record, job.settings, code).code
        if name == code.digest:
            return None
        fault = self._migrator.fault(job.settings, name)
        by_upgrade = code.vouched and bool(fault or name in code.versions)
        why = fault or code.why_not(name)
        return Stale(f"Results such as {path} are out of date, because {why}.", by_upgrade)

    @cached_property
    def _identities(self) -> Identities:
        return Identities()

    def _planned(self, params: Params, studies: Iterable[str]) -> dict[Place, Job]:
        plans = [runs.outline(params, self._size, study) for study in studies]
        if self._has_code:
            plans += [experts.plan(params, self._size), rollouts.plan(params, self._size)]
        return {(plan.store, job.name): job for plan in plans for job in plan.jobs}


def _written_keys(params: Params, size: str) -> set[str]:
    """Those of runs and rollouts that the file sets anywhere for this size."""
    sized = params.sizes[size]
    parts = [getattr(params, section).written() for section in ("rollouts", *SECTIONS)]
    parts += [sized.rollouts, sized.runs, *(e.rollouts | e.runs for e in sized.per_game.values())]
    parts += [block.axes() for blocks in sized.studies.values() for block in blocks]
    return {key for part in parts for key in part}
