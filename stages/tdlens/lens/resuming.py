"""Whether a loop continues the run in a Lens's folder, and from which update."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tdlens.errors import UserError
from tdlens.lens.notes import Notes


def require_same_settings(folder: Path, earlier: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    for key in sorted(earlier.keys() | now.keys()):
        if (old := earlier.get(key)) != (new := now.get(key)):
            raise UserError(
                f"The run in {folder} has `{key}` {old!r}, and this one {new!r}, so "
                "it cannot be continued. Choose another folder."
            )


class Checkpoint(NamedTuple):
    """What the loop starts from."""

    weights: str
    """Their digest."""
    steps: int
    """By the optimiser's own count."""

    def place(self, results: Mapping[str, Any], folder: Path, notes: Notes) -> int:
        """The update that it is from, in the run with these results.

        The weights may be the run's last or its first. Else the optimiser's count may tell.
        """
        before, last = results.get("steps_before"), results["updates"]
        if self.weights in (results["last_weights"], results["first_weights"]):
            return last if self.weights == results["last_weights"] else 0
        if not self.steps or before is None:
            notes.caution(
                "restart",
                "nothing tells which update this checkpoint is from, so the run is taken to go on "
                f"from its last saved one, {last:,}.",
            )
            return last
        if self.steps <= before:
            raise UserError(
                f"The optimiser has made no more steps than when the run in {folder} "
                "began, so this is not its continuation. Choose another folder."
            )
        return self.steps - before
