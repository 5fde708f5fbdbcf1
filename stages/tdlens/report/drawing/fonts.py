"""Fonts for labels in any script. Matplotlib's own would draw Chinese, for one, as boxes."""

import contextlib
import logging
import re
from collections.abc import Iterator
from functools import cache

from matplotlib import font_manager

_USUAL = "DejaVu Sans"
_BOXES = "Last Resort"
"""Matplotlib's font that has a box for every character."""


@cache
def _installed() -> list[str]:
    """Matplotlib's list alone would lack the fonts that were installed after it was."""
    listed = {font.fname for font in font_manager.fontManager.ttflist}
    return sorted(listed | set(font_manager.findSystemFonts()))


def _candidates() -> Iterator[str]:
    yield font_manager.findfont(_USUAL)
    yield from _installed()


@cache
def _family(character: str) -> str | None:
    """Of the first font that can draw it."""
    for path in _candidates():
        # Matplotlib refuses some files, such as fonts of coloured bitmaps.
        with contextlib.suppress(OSError, RuntimeError):
            font = font_manager.get_font(path)
            if font.get_char_index(ord(character)) and not font.family_name.startswith(_BOXES):
                font_manager.fontManager.addfont(path)
                return font.family_name
    return None


def lacking(text: str) -> set[str]:
    """The characters that no installed font has."""
    return {one for one in text if not one.isascii() and not _family(one)}


def with_fonts(text: str) -> dict[str, list[str]]:
    """Matplotlib's settings for a picture with this text."""
    needed = {_family(one) for one in text if not one.isascii()} - {_USUAL}
    if needed:
        logging.getLogger(font_manager.__name__).addFilter(_matters)
    return {"font.family": [_USUAL, *sorted(filter(None, needed))]}


def _matters(record: logging.LogRecord) -> bool:
    """Matplotlib complains of each font that has no bold face, though the regular one serves."""
    return "font weight" not in record.getMessage()


def legible(text: str) -> str:
    """A character that no font has is written as its code point, so that labels stay distinct."""
    return text.translate({ord(one): f"[U+{ord(one):04X}]" for one in lacking(text)})


def literal(text: str) -> str:
    """Users' labels are not formulas, and a leading underscore must not hide one."""
    return re.sub("^_", " _", legible(text)).replace("$", r"\$")
