"""What a Lens has to say about its numbers. It says each thing once."""

import sys
import warnings
from typing import TypedDict


class LossDiffers(TypedDict):
    since: int
    """The update whose gradient showed it."""
    distance: float
    """Between the real gradient and the described one, over the longer one's length."""
    cause: str
    advice: str


class Findings(TypedDict):
    """What the checks found, as the run's record has it."""

    diverged_at: int | None
    loss_differs: LossDiffers | None
    loss_checks: int
    """How many updates had the gradient of the described loss."""


def tell(words: str) -> None:
    """A warning that never raises, whatever the filters say."""
    try:
        warnings.warn(f"tdlens: {words}", stacklevel=2)
    except Warning as warning:
        print(warning, file=sys.stderr)


class Notes:
    def __init__(self) -> None:
        self.left_out: dict[str, str] = {}
        """Each measure that cannot be right in this loop, with the reason."""
        self.findings = Findings(diverged_at=None, loss_differs=None, loss_checks=0)
        self.cautions: dict[str, str] = {}
        self.earlier: list[str] = []
        """The cautions from before a restart."""
        self._passing: set[str] = set()

    def leave_out(self, *measures: str, why: str) -> None:
        if new := [measure for measure in measures if measure not in self.left_out]:
            self.left_out |= dict.fromkeys(new, why)
            warnings.warn(f"tdlens leaves out {', '.join(new)}: {why}", stacklevel=2)

    def caution(self, topic: str, words: str) -> None:
        if topic not in self.cautions:
            self.cautions[topic] = words
            warnings.warn(f"tdlens: {words}", stacklevel=2)

    def remark(self, topic: str, words: str) -> None:
        """About what more training mends, so it is not recorded."""
        if topic not in self._passing:
            self._passing.add(topic)
            tell(words)

    def recorded(self) -> list[str]:
        return list(dict.fromkeys([*self.earlier, *self.cautions.values()]))
