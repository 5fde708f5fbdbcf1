"""An axis's ticks, chosen once. Matplotlib would choose and format them at every measurement."""

import itertools
import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from matplotlib import rcParams
from matplotlib.axis import Axis
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import FixedFormatter, FixedLocator, Formatter, Locator

_RAISED = str.maketrans("-−0123456789", "⁻⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_LEAST_GAP = 4
"""Points between two labels."""
_HINTED = 1.06
"""Fitted to a PNG's pixels, text comes out up to this much wider."""


def number(tick: float) -> str:
    """A tick that rounding left just off zero, or at minus zero, reads 0."""
    return f"{round(tick, 15) + 0:g}".replace("-", "−")


def _plain(label: str) -> str:
    """Matplotlib's formula for a number, in Unicode, which is far quicker to typeset."""
    if "\\mathdefault" not in label or not label.startswith("$"):
        return label
    label = re.sub(r"\^\{(.*?)\}", lambda power: power[1].translate(_RAISED), label)
    return re.sub(r"\\mathdefault|[${}]", "", label.replace(r"\times", "×"))


def width(text: str) -> float:
    """Of its longest line, in points."""
    family = tuple(rcParams["font.family"])
    return _HINTED * rcParams["font.size"] * max(_ems(line, family) for line in text.split("\n"))


@lru_cache(1024)
def _ems(line: str, family: tuple[str, ...]) -> float:
    font = FontProperties(family=list(family), size=1)
    return text_to_path.get_text_width_height_descent(line, font, ismath=False)[0]


class Ticks(NamedTuple):
    major: dict[float, str]
    """Each one's label, by its place."""
    minor: dict[float, str]
    power: str
    """The power of ten that all labels share, if there is one."""

    @classmethod
    def of(cls, axis: Axis) -> "Ticks":
        """Those that are in view."""
        formatter = axis.get_major_formatter()
        major = _in_view(axis, axis.get_major_locator(), formatter)
        minor = _in_view(axis, axis.get_minor_locator(), axis.get_minor_formatter())
        minor = {place: label for place, label in minor.items() if place not in major}
        return cls(major, minor, _plain(formatter.get_offset()))

    @property
    def labels(self) -> list[str]:
        return [*self.major.values(), *self.minor.values()]

    def spaced(self, axis: Axis, points: float) -> "Ticks":
        """On a horizontal axis so long, every second or third number if their labels would touch.

        Zero stays, and so do two numbers. A label of several lines is words, which push aside
        any number that they touch.
        """
        places = list(self.major)
        along = dict(zip(places, points * _shares(axis, places), strict=True))
        half = {place: width(label.partition("\n")[0]) / 2 for place, label in self.major.items()}

        def apart(a: float, b: float) -> bool:
            return abs(along[b] - along[a]) >= half[a] + half[b] + _LEAST_GAP

        words = [place for place in places if "\n" in self.major[place]]
        kept = numbers = [place for place in places if all(apart(place, word) for word in words)]
        zero = numbers.index(0) if 0 in numbers else 0
        for stride in range(2, len(numbers)):
            fewer = numbers[zero % stride :: stride]
            if len(fewer) < 2 or all(itertools.starmap(apart, itertools.pairwise(kept))):
                break
            kept = fewer
        return self._replace(major={place: self.major[place] for place in kept + words})

    def fix(self, axis: Axis) -> None:
        formatter = FixedFormatter(list(self.major.values()))
        formatter.set_offset_string(self.power)
        axis.set_major_locator(FixedLocator(list(self.major)))
        axis.set_major_formatter(formatter)
        if self.minor:
            axis.set_minor_locator(FixedLocator(list(self.minor)))
            axis.set_minor_formatter(FixedFormatter(list(self.minor.values())))


def _shares(axis: Axis, places: list[float]) -> np.ndarray:
    """How far along the axis each lies, from 0 to 1."""
    scaled = axis.get_transform().transform(np.array([*axis.get_view_interval(), *places]))
    return (scaled[2:] - scaled[0]) / (scaled[1] - scaled[0])


def _in_view(axis: Axis, locator: Locator, formatter: Formatter) -> dict[float, str]:
    places = list(locator())
    labelled = zip(places, formatter.format_ticks(places), _shares(axis, places), strict=True)
    return {place: _plain(label) for place, label, share in labelled if -1e-9 < share < 1 + 1e-9}
