"""How to redraw or train the published result, with the times of `docs/speed.md`."""

from collections.abc import Sequence
from pathlib import Path

from tdlens.papers.page.scope import Length
from tdlens.params.schema import Params

REDRAW_MINUTES = 2.3
REPLICATES, REPLICATE_MINUTES = 15, (49, 90)
_PUBLISHED, _PUBLISHED_UPDATES = "overnight", 24_000


def next_steps(params: Params, lengths: Sequence[Length], root: Path) -> list[str]:
    """`root` is the project's folder. Code is between backticks."""
    clone = (root / "Makefile").exists() and (root / "published" / _PUBLISHED).exists()
    redrawn = root != Path.cwd()
    smaller = all(length.updates < _PUBLISHED_UPDATES for length in lengths)
    steps = []
    if clone and not redrawn:
        steps.append(
            "`make published` redraws the published result from traces in git: "
            f"{REDRAW_MINUTES} minutes on two cores."
        )
    if _PUBLISHED in params.sizes and (smaller or redrawn):
        low, high = REPLICATE_MINUTES
        studies = ", ".join(params.sizes[_PUBLISHED].studies)
        steps.append(
            f"To train the first five published seeds of Atari, set `size: {_PUBLISHED}` and "
            f"`studies: [{studies}]`. Its {REPLICATES} replicates take {low} to {high} minutes "
            "each on one core."
        )
    return steps
