"""A picture: panels whose numbers are computed, ready for another process to render."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tdlens.report.drawing.figure import Panel


@dataclass(frozen=True)
class Picture:
    """Its series' tables hold `x, y, low, high, thin`, or a heat map's cells. None is a gap."""

    path: Path
    title: str
    footer: str
    panels: list[Panel | None]
    columns: int
    colour_limit: float = 1.0
    """Where the colour scale of its heat maps ends."""

    @property
    def words(self) -> str:
        """All of its text that a user may have named."""
        panels = [panel for panel in self.panels if panel]
        labels = [one.style.label for panel in panels for one in panel.series]
        return " ".join([self.title, self.footer, *(panel.title for panel in panels), *labels])


def colour_limit(panels: Sequence[Panel]) -> float:
    """One scale for all these heat maps: from zero for densities, else about zero."""
    if not (maps := [panel for panel in panels if panel.kind == "heat"]):
        return 1.0
    values = np.concatenate([panel.series[0].table["value"].to_numpy() for panel in maps])
    densities = maps[0].y_scale == "symlog"
    return float(np.quantile(np.abs(values), 0.995 if densities else 0.95)) or 1.0
