"""Writing figures: this process works out their numbers, while others render them."""

import gc
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from tdlens.fanout.server import forkserver
from tdlens.report.drawing.figure import Figure
from tdlens.report.drawing.picture import Picture
from tdlens.report.drawing.prepare import PreparedFigure, prepare
from tdlens.report.drawing.render import render
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Untestable
from tdlens.report.tables import write_csv

_MOST_WAITING = 24
"""Pictures whose numbers are held until a worker has rendered them."""

Render = Callable[[Picture], None]


@contextmanager
def renderer(workers: int) -> Iterator[Render]:
    """A function that hands a picture to a worker. All are written when the block ends."""
    waiting: deque[Future[None]] = deque()
    context = forkserver("tdlens.commands", render.__module__)
    # A worker collects after each picture. Frozen, the libraries' objects are not visited.
    with ProcessPoolExecutor(workers, context, initializer=gc.freeze) as pool:

        def submit(picture: Picture) -> None:
            if len(waiting) == _MOST_WAITING:
                waiting.popleft().result()
            waiting.append(pool.submit(render, picture))

        yield submit
        for rendering in waiting:
            rendering.result()


def draw(
    figures: Iterable[Figure], results: Results, folder: Path, render: Render, by_study: bool = True
) -> tuple[list[PreparedFigure], list[tuple[Figure, str]]]:
    """Write each figure's PNG, PDF and CSV. Returns those drawn, and why the others were not."""
    drawn, skipped = [], []
    for figure in figures:
        try:
            prepared = prepare(figure, results)
        except Untestable as reason:
            skipped.append((figure, str(reason)))
            continue
        home = folder / prepared.study if by_study else folder
        write_csv(prepared.table, home / f"{figure.name}.csv")
        for picture in prepared.pictures:
            render(replace(picture, path=home / picture.path.name))
        drawn.append(prepared.without_numbers())
    return drawn, skipped
