"""Whether stored results are still what the project asks for. Every reader of results asks here.

A result is stale if its stage would compute it again: for other settings, other code or other
inputs. Inputs that were not pulled cannot be checked, and nor can the code of a folder that has
none, such as a published one.
"""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.fanout.job import Job
from tdlens.keys.identity import Identities
from tdlens.rollouts import stage as rollouts
from tdlens.runs import stage as runs
from tdlens.runs.studies import expand
from tdlens.store import layout
from tdlens.store.layout import RECORD, JobStore
from tdlens.store.records import Record

Place = tuple[JobStore, str]
"""A job's store, and its name there."""

_WITHOUT_CONTROLS = {"rollouts": {"held_out": 0}, "online": {"evaluate_untrained": False}}
"""What these keys meant to the first releases when they were missing."""


class Stale(NamedTuple):
    message: str
    by_upgrade: bool = False
    """Whether the user has changed nothing, and this release corrects the result."""


class Expected:
    """The jobs that a size asks for, with the code that is here now."""

    def __init__(self, params: Mapping[str, Any], size: str, studies: Iterable[str]) -> None:
        self._params, self._size, self._studies = dict(params), size, list(studies)
        self._has_code = plugins.FOLDER.parent.is_dir()
        self._jobs = self._planned(self._params)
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
        if record and job and record.settings != job.settings:
            # A run that only lacks a control is not wrong, and no verdict will rest on it.
            job = self._uncontrolled.get(place, job)
        if record and (stale := self._difference(path, job, record)):
            yield stale
        for name, source in job.inputs.items() if job else ():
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
        if record.settings != job.settings:
            return Stale(f"{path} was made with other settings than params.yaml has now.")
        if not self._has_code:
            return None
        code = self._identities.of(job.kind, job.settings | job.traits)
        if record.code == code.digest:
            return None
        why = code.why_not(record.code)
        by_upgrade = record.code in code.corrected and record.code not in code.unvouched
        return Stale(f"Results such as {path} are out of date, because {why}.", by_upgrade)

    @cached_property
    def _identities(self) -> Identities:
        return Identities()

    @cached_property
    def _uncontrolled(self) -> dict[Place, Job]:
        sections = {name: old | self._params[name] for name, old in _WITHOUT_CONTROLS.items()}
        return self._planned(self._params | sections)

    def _planned(self, params: dict[str, Any]) -> dict[Place, Job]:
        if not self._has_code:
            return {
                (layout.runs(self._size, study), run.name): Job(
                    run.name, run.condition.typed.kind, run.settings
                )
                for study in self._studies
                for run in expand(params, self._size, study)
            }
        # It needs safetensors, which the light install lacks.
        from tdlens.expert import stage as experts

        with plugins.afresh():
            plans = [stage.plan(params, self._size) for stage in (experts, rollouts)]
            plans += [runs.outline(params, self._size, study) for study in self._studies]
        return {(plan.store, job.name): job for plan in plans for job in plan.jobs}
