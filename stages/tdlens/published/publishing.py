"""`tdlens publish` and `tdlens redraw`."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from tdlens.errors import UserError
from tdlens.fanout.stage import work_lock
from tdlens.papers.client import PAPERS
from tdlens.params import PATH, load_params
from tdlens.params.schema import Params
from tdlens.published.archive import commit, fix_params, sizes_in
from tdlens.published.replicates import Replicate, replicates
from tdlens.report.loading.staleness import Expected
from tdlens.report.stage import write_report
from tdlens.settings import suggest
from tdlens.store.chdir import chdir
from tdlens.store.layout import RECORD
from tdlens.store.records import Record


def publish(size: str, folder: Path, most: int | None) -> Iterator[str]:
    """Commit a size's parameters, and then each replicate that is missing, as it ends."""
    params, home = load_params(size=size), folder / size
    fixed = fix_params(params, size, home)
    every = [*replicates(fixed)]
    _require_current(fixed, every, home)
    missing = [replicate for replicate in every if not replicate.is_in(home)]
    commit(home, f"Fix the parameters of {size}" if missing == every else f"Publish {size}")
    for replicate in missing[:most]:
        yield f"Computing {replicate}."
        replicate.compute(params.execution)
        _require_current(fixed, every, home)
        replicate.move_to(home)
        commit(home, f"Publish {size}: {replicate}")
    done = sum(replicate.is_in(home) for replicate in every)
    yield f"{home} holds {done} of {len(every)} replicates."


def _require_current(params: Params, every: list[Replicate], home: Path) -> None:
    """What is published must be what would be computed now, or an arm would mix two versions."""
    expected = Expected(params, params.size, params.studies)
    for store, name in (job for replicate in every for job in replicate.jobs(replicate.size)):
        if not (path := home / store.path(name, RECORD)).exists():
            continue
        if stale := expected.difference((store, name), Record.read(path), home):
            raise UserError(
                f"{stale.message} Restore what {home} was begun with. Or else delete that folder, "
                "or publish under another size's name."
            )


def redraw(sizes: Sequence[str], folder: Path) -> Iterator[str]:
    """Write `reports/<size>` from the published traces; without `sizes`, for each one.

    A size goes by its folder's name, which may differ from the one that it was published under.
    """
    if not (known := sizes_in(folder)):
        raise UserError(f"{folder} holds no published size. Run this in the project's top folder.")
    if unknown := [size for size in sizes if size not in known]:
        named = " or ".join(f"`{size}`" for size in unknown)
        raise UserError(f"No size {named} is published. {suggest(unknown[0], known)}")
    for size in sizes or known:
        params = load_params((home := folder / size) / PATH, strict=False)
        every = [*replicates(params)]
        if (done := sum(replicate.is_in(home) for replicate in every)) < len(every):
            yield f"{size} is not drawn: it has {done} of its {len(every)} replicates."
            continue
        report = Path("reports", size).resolve()
        with chdir(home), work_lock():
            page = write_report(partial(load_params, strict=False), params.size, PAPERS, report)
        yield f"Report: {page}"
