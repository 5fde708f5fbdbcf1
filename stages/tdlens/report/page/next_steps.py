"""What the reader can run next, and what it costs. The times are those of `docs/speed.md`."""

from collections.abc import Sequence
from pathlib import Path

from tdlens.params.schema import Params
from tdlens.report.page.scope import Length

REDRAW_MINUTES = 2.7
REPLICATES, REPLICATE_MINUTES = 15, (49, 90)
_PUBLISHED, _PUBLISHED_UPDATES = "overnight", 24_000


def next_steps(
    params: Params, size: str, papers: bool, lengths: Sequence[Length], root: Path
) -> list[str]:
    """`papers` says whether the size tests their claims, and `root` is the project's folder.

    Code is between backticks.
    """
    clone = (root / "Makefile").exists() and (root / "published" / _PUBLISHED).exists()
    redrawn = root != Path.cwd()
    smaller = all(length.updates < _PUBLISHED_UPDATES for length in lengths)
    steps = []
    if papers and clone and not redrawn:
        steps.append(
            "`make published` redraws the published result on five games from traces in git: "
            f"{REDRAW_MINUTES} minutes on two cores."
        )
    if papers and _PUBLISHED in params.sizes and (smaller or redrawn):
        low, high = REPLICATE_MINUTES
        studies = ", ".join(params.sizes[_PUBLISHED].studies)
        steps.append(
            f"To train the published Atari result, set `size: {_PUBLISHED}` and "
            f"`studies: [{studies}]`. Its {REPLICATES} replicates take {low} to {high} minutes "
            "each on one core."
        )
    plan, run = (".venv/bin/tdlens plan", "make repro") if clone else ("tdlens plan", "dvc repro")
    change = "Choose a size" if redrawn else f"Add seeds, updates or arms to `{size}`"
    steps.append(
        f"{change} in `params.yaml`. `{plan}` gives the time on this machine, and `{run}` "
        "computes only the new runs."
    )
    return steps
