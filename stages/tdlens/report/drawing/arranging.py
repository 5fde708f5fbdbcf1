"""Which panels a figure has, over its parts and games, and which slot of a picture each takes."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from tdlens.report.drawing.figure import (
    SCORE,
    Figure,
    Layout,
    Panel,
    games_of,
    listed,
    shared_games,
)
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Untestable

_MOST_ROWS = 6
"""Of a picture by game. More games go on to further pictures."""
_LONE_COLUMNS = 4
"""Games side by side, where there are many and each has one panel."""


def layouts_of(figure: Figure, results: Results) -> list[Layout]:
    """One for each part that has something to draw, without its empty panels.

    Games with different networks or lengths are never pooled.
    """
    found = results.in_each_part(figure.layout, figure.studies)
    if figure.decisive:
        first = next(tier for tier in results.tiers if found[0][0] in tier.parts)
        found = [(part, layout) for part, layout in found if part in first.parts]
    found = [one for one in found if any(p.kind != "quoted" for p in _filled(one[1].panels))]
    if not found:
        raise Untestable("no finished run recorded what it shows")
    answers, layouts = _sizes_named(found), []
    for part, layout in enumerate(answers):
        panels, remark = [replace(panel, part=part) for panel in layout.panels], layout.remark
        if remark and any(other.remark != remark for other in answers):
            remark = f"{listed(games_of(panels))}: {remark}"
        panels = _filled(_split_by_game(panels, name_games=len(answers) > 1))
        layouts.append(Layout(panels, layout.columns, remark))
    return layouts


def _sizes_named(found: list[tuple[Results, Layout]]) -> list[Layout]:
    """Where several sizes draw the same game, the game alone would not tell their panels apart."""
    drawn = Counter(game for _, layout in found for game in games_of(_filled(layout.panels)))

    def named(panel: Panel, size: str) -> Panel:
        if all(drawn[game] < 2 for game in games_of([panel])):
            return panel
        title = f"{panel.title}, in {size}" if panel.title else f"In {size}"
        summary = panel.summary and (f"{panel.summary[0]} in {size}", panel.summary[1])
        return replace(panel, title=title, summary=summary)

    return [replace(one, panels=[named(p, part.size) for p in one.panels]) for part, one in found]


def _filled(panels: list[Panel]) -> list[Panel]:
    return [panel for panel in panels if panel.finite().series]


def _split_by_game(panels: list[Panel], name_games: bool) -> list[Panel]:
    """A panel whose curves have no game in common, or are raw scores, becomes one for each.

    Their summaries name that game and, with `name_games`, so do the others'.
    """
    pooled: list[Panel] = []
    mixed: list[Panel] = []
    for panel in panels:
        comparable = panel.kind == "scatter" or shared_games(panel.finite().series)
        raw = SCORE in (panel.x, panel.y) and len(games_of([panel])) > 1
        (pooled if comparable and not raw else mixed).append(panel)
    if name_games:
        pooled = [_about(panel, games_of([panel.finite().comparable()])) for panel in pooled]
    return pooled + [_about(p.on({game}), (game,)) for game in games_of(mixed) for p in mixed]


def _about(panel: Panel, games: tuple[str, ...]) -> Panel:
    if not panel.summary:
        return panel
    words, rows = panel.summary
    return replace(panel, summary=(f"On {listed(games)}: {words}", rows))


def arranged(panels: list[Panel], layouts: list[Layout]) -> tuple[list[Panel | None], int]:
    """The slots and the columns of the pooled picture, in which each part begins a row."""
    parts = [[panel for panel in panels if panel.part == part] for part in range(len(layouts))]
    legends = {frozenset(one.style for p in part for one in p.series) for part in parts}
    one_legend = frozenset().union(*legends) in legends
    if len(parts) == 1 or (one_legend and len(panels) <= layouts[0].columns):
        return [replace(panel, part=0) for panel in panels], layouts[0].columns
    widths = [min(len(part), layout.columns) for part, layout in zip(parts, layouts, strict=True)]
    slots: list[Panel | None] = []
    for part, width in zip(parts, widths, strict=True):
        for start in range(0, len(part), width):
            row = part[start : start + width]
            slots += [*row, *[None] * (max(widths) - len(row))]
    return slots, max(widths)


def pages(
    grid: dict[str, list[Panel | None]],
) -> Iterator[tuple[tuple[str, ...], list[Panel | None], int]]:
    """The games, the panels and the columns of each picture by game."""
    games = tuple(grid)
    across = _LONE_COLUMNS if len(grid[games[0]]) == 1 and len(games) > _MOST_ROWS else 1
    count = math.ceil(len(games) / (_MOST_ROWS * across))
    for page in range(count):
        some = games[page * len(games) // count : (page + 1) * len(games) // count]
        used = [column for column in zip(*map(grid.__getitem__, some), strict=True) if any(column)]
        yield some, [slot for row in zip(*used, strict=True) for slot in row], len(used) * across
