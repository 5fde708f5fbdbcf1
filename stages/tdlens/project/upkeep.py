"""`tdlens verify` and `tdlens clean`."""

import shutil
from pathlib import Path

from tdlens.errors import UserError
from tdlens.fanout.slurm import FOLDER as SLURM
from tdlens.fanout.slurm import live_jobs
from tdlens.fanout.stage import LOCKS
from tdlens.store import layout
from tdlens.store.layout import FINISHED, RECORD, RUNNING, WORK, JobStore
from tdlens.store.records import Record

_KINDS = {
    FINISHED: "finished jobs that no study lists now, or that DVC has yet to record",
    RUNNING: "checkpoints of interrupted jobs, which would start again",
    SLURM: "Slurm submissions and their logs",
    WORK / "logs": "logs",
}


def verify() -> tuple[int, int, list[str]]:
    """How many files are sound, how many were not pulled, and what is wrong with the others."""
    sound, absent, problems = 0, 0, []
    for store in [*layout.stores(), layout.imported(), JobStore(FINISHED)]:
        known = set()
        for job in store.jobs():
            known.add(path := store.path(job, RECORD))
            try:
                record = Record.read(path)
            except UserError as error:
                problems.append(str(error))
                known.update([*path.parent.iterdir(), store.path(job, layout.WEIGHTS)])
                continue
            sound += 1
            for name in record.files:
                known.add(path := store.path(job, name))
                # Weights are an output of their own, which need not be pulled.
                if not path.is_relative_to(store.root) and not path.parent.exists():
                    absent += 1
                    continue
                try:
                    record.verified(name, path)
                    sound += 1
                except UserError as error:
                    problems.append(str(error))
        stored = [path for folder in store.folders() for path in folder.rglob("*")]
        orphans = [path for path in stored if path.is_file() and path not in known]
        problems += [
            f"{path} has no record, so it cannot be checked. Run `dvc checkout` or `dvc repro`."
            for path in sorted(orphans)
            if path.suffix in (".parquet", ".h5", ".safetensors")
        ]
    return sound, absent, problems


def leftovers() -> list[tuple[Path, int, str]]:
    """Each part of the work folder, with its bytes and what it holds."""
    if jobs := live_jobs():
        raise UserError(f"{len(jobs)} Slurm jobs still use {WORK}. Wait for them, or cancel them.")
    parts = []
    for part in sorted(WORK.glob("*")):
        files = [path for path in (part, *part.rglob("*")) if path.is_file()]
        if files and part not in (*LOCKS, WORK / ".gitignore"):
            size = sum(path.stat().st_size for path in files)
            parts.append((part, size, _KINDS.get(part, "scratch files")))
    return parts


def remove(parts: list[Path]) -> None:
    for part in parts:
        if part.is_dir():
            shutil.rmtree(part)
        else:
            part.unlink()
