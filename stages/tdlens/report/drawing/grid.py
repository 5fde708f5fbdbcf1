"""Where a picture's axes go, so that each has room for its title, ticks and names.

Lengths are in inches. Matplotlib's constrained layout does the same by measuring every artist
many times, which takes longer than to draw them.
"""

import itertools
import operator
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tdlens.report.drawing.ticks import Ticks, width

POINT = 1 / 72
_TICK = 7 * POINT
"""From the axes to the labels of its ticks."""
_PAD = 4 * POINT
_LEADING = 1.25
_BAR, _BAR_GAP = 0.12, 0.08
"""A colour bar's width, and its distance from the maps."""
_SHORTEST_LINE = 12
"""Letters of a title."""
_LEAST = 0.3
"""Axes keep this size, however long their labels."""


class Cell:
    """One axes, with the room that it needs on each side."""

    def __init__(self, axes: Axes, title: str, row: int, column: int) -> None:
        self.axes, self.title, self.row, self.column = axes, title, row, column
        self.title_size = axes.title.get_fontproperties().get_size_in_points()
        self.x, self.y = Ticks.of(axes.xaxis), Ticks.of(axes.yaxis)
        self.to_x_name = _TICK + max(map(_height, self.x.labels), default=0) + _PAD / 2
        self.to_y_name = _TICK + _widest(self.y.labels) + _PAD
        self.to_title = _height(self.y.power) + 6 * POINT
        self.left = self.to_y_name + _height(axes.get_ylabel()) + _PAD
        self.bottom = self.to_x_name + _height(axes.get_xlabel() or self.x.power) + _PAD
        self.right = _widest([*self.x.major.values()][-1:]) / 2 + _PAD

    @property
    def top(self) -> float:
        return self.to_title + _height(self.title, self.title_size) + _PAD

    def overhang(self, across: float) -> float:
        """The room on its right, where axes so wide may be narrower than their name."""
        return max(self.right, (_widest([self.axes.get_xlabel()]) - across) / 2 + _PAD)

    def wrap_title(self, room: float) -> None:
        title, scale = self.title, self.title_size / rcParams["font.size"]
        letters = len(title)
        while letters > _SHORTEST_LINE and scale * _widest([self.title]) > room:
            letters -= 1
            self.title = textwrap.fill(title, letters)

    def place(self, figure: Figure, box: "Box") -> None:
        axes = self.axes
        axes.set_position(box.within(figure))
        self.x.spaced(axes.xaxis, box.width / POINT).fix(axes.xaxis)
        self.y.fix(axes.yaxis)
        axes.xaxis.set_label_coords(0.5, -self.to_x_name / box.height)
        axes.yaxis.set_label_coords(-self.to_y_name / box.width, 0.5)
        axes.set_title(self.title, y=1, pad=self.to_title / POINT)


class Box(NamedTuple):
    left: float
    bottom: float
    width: float
    height: float

    def within(self, figure: Figure) -> tuple[float, float, float, float]:
        across, up = figure.get_size_inches()
        return self.left / across, self.bottom / up, self.width / across, self.height / up


def _height(text: str, size: float = 0) -> float:
    return len(text.splitlines()) * _LEADING * (size or rcParams["font.size"]) * POINT


def _widest(labels: Sequence[str]) -> float:
    return max(map(width, labels), default=0) * POINT


def _spans(length: float, before: list[float], after: list[float]) -> tuple[list[float], float]:
    """Where each of some equal spans starts, between its margins, and how long they are."""
    span = max(_LEAST, (length - sum(before) - sum(after)) / len(before))
    steps = (first + span + last for first, last in zip(before, after, strict=True))
    starts = itertools.accumulate(steps, initial=0)
    return [start + margin for start, margin in zip(starts, before, strict=False)], span


def arrange(
    figure: Figure,
    cells: Sequence[Cell],
    room: Box,
    columns: int,
    gaps: Sequence[float],
    keyed: Sequence[Cell] = (),
) -> tuple[list[float], Box | None]:
    """Give all axes one size, with a gap under each row, and a colour bar beside the `keyed`.

    Returns the floor of each row's gap, and the colour bar's place.
    """
    in_column = [[cell for cell in cells if cell.column == at] for at in range(columns)]
    in_row = [[cell for cell in cells if cell.row == at] for at in range(len(gaps))]
    lefts = [max((cell.left for cell in some), default=0) for some in in_column]
    rights = [max((cell.right for cell in some), default=0) for some in in_column]
    beside = [0.0] * columns
    if keyed:
        last = max(cell.column for cell in keyed)
        beside[last] = _BAR_GAP + _BAR + _TICK + _widest(["−0.0000"]) + _height("name") + 2 * _PAD
    _, across = _spans(room.width - sum(beside), lefts, rights)
    rights = [max((cell.overhang(across) for cell in some), default=0) for some in in_column]
    xs, across = _spans(room.width, lefts, [*map(operator.add, rights, beside)])
    for cell in cells:
        cell.wrap_title(across + rights[cell.column])
    tops = [max((cell.top for cell in some), default=0) for some in in_row]
    bottoms = [
        gap + max((cell.bottom for cell in some), default=0)
        for some, gap in zip(in_row, gaps, strict=True)
    ]
    drops, up = _spans(room.height, tops, bottoms)
    ys = [room.bottom + room.height - drop - up for drop in drops]
    for cell in cells:
        cell.place(figure, Box(xs[cell.column], ys[cell.row], across, up))
    floors = [y - bottom for y, bottom in zip(ys, bottoms, strict=True)]
    if not keyed:
        return floors, None
    heights = [ys[cell.row] for cell in keyed]
    tall = max(heights) + up - min(heights)
    return floors, Box(xs[last] + across + rights[last] + _BAR_GAP, min(heights), _BAR, tall)
