"""From a figure's per-seed tables to its pictures, its CSV and the findings of its caption."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from string import ascii_lowercase

import polars as pl

from tdlens.report.drawing import fonts
from tdlens.report.drawing.figure import (
    SCORE,
    Figure,
    Layout,
    Panel,
    Series,
    cell_means,
    shared_games,
)
from tdlens.report.drawing.render import THIN, Picture, colour_limit
from tdlens.report.drawing.style import format_number
from tdlens.report.loading.results import Results, Untestable
from tdlens.report.stats.intervals import band, overall
from tdlens.report.stats.learnt import learning_test

POOLED = "all"
"""The CSV's `game` for a curve that pools games."""
_MOST_ROWS = 6
"""Of a picture by game. More games go on to further pictures."""
_LONE_COLUMNS = 4
"""Games side by side, where there are many and each has one panel."""


@dataclass(frozen=True)
class PreparedFigure:
    figure: Figure
    study: str
    pictures: list[Picture]
    """The pooled one, then those with a row for each game if a panel has several."""
    table: pl.DataFrame
    caption: str
    findings: list[str]

    def without_numbers(self) -> "PreparedFigure":
        """What the page needs, once the CSV is written and the pictures are being rendered."""
        pictures = [
            replace(picture, panels=[], columns=min(picture.columns, len(picture.panels)))
            for picture in self.pictures
        ]
        return replace(self, pictures=pictures, table=pl.DataFrame())


def prepare(figure: Figure, results: Results) -> PreparedFigure:
    """Raises `Untestable` if these runs give the figure nothing to draw."""
    homes = [name for name in figure.studies if name in results.studies]
    if figure.studies and not homes:
        raise Untestable(f"the study `{figure.studies[0]}` is switched off")
    study = homes[0] if homes else ""
    layouts = _layouts(figure, results)
    asked = [panel for layout in layouts for panel in layout.panels]
    drawn = [panel for panel in asked if panel.kind != "quoted"]
    whole = [_finite(panel) for panel in drawn]
    if len(whole) > 1:
        whole = [replace(p, title=f"({_letter(i)}) {p.title}") for i, p in enumerate(whole)]
    remarks = [*dict.fromkeys(layout.remark for layout in layouts), _undefined(drawn, whole)]
    footer = partial(_footer, results=results, remark=" ".join(filter(None, remarks)))
    panels = [panel.comparable() for panel in whole]
    pooled, pooled_games = [_reduced(p) for p in panels], [_games([p]) for p in panels]
    rows = [_rows(p, POOLED if g[1:] else g[0]) for p, g in zip(pooled, pooled_games, strict=True)]
    if len(set(pooled_games)) > 1:
        pooled = [_naming(p, g) for p, g in zip(pooled, pooled_games, strict=True)]
    path, (slots, columns) = Path(study, figure.name), _arranged(pooled, layouts)
    pictures = [Picture(path, figure.title, footer(panels), slots, columns, colour_limit(pooled))]
    for part in range(len(layouts)):
        own = [panel for panel in whole if panel.part == part]
        if all(len(_games([panel])) == 1 for panel in own):
            continue
        grid, more = _by_game(own)
        rows += more
        limit = colour_limit([panel for row in grid.values() for panel in row if panel])
        for some, slots, columns in _pages(grid):
            ending = f"_{len(pictures)}" if pictures[1:] else ""
            name = path.with_name(f"{figure.name}_by_game{ending}")
            title = figure.title
            if len(some) < len(grid):
                title += f": {some[0]} to {some[-1]}"
            below = footer([panel.on(set(some)) for panel in own])
            pictures.append(Picture(name, title, below, slots, columns, limit))
    quoted = panels + [_finite(p).comparable() for p in asked if p.kind == "quoted"]
    findings = [sentence for panel in quoted for sentence in _findings(panel)]
    notes = [*(p.note for p in panels), *(one.style.note for p in panels for one in p.series)]
    caption = " ".join(filter(None, dict.fromkeys([figure.drawn, *notes])))
    table = pl.concat(rows, how="diagonal_relaxed")
    return PreparedFigure(figure, study, pictures, table, caption, findings)


def _layouts(figure: Figure, results: Results) -> list[Layout]:
    """One for each part that has something to draw, without its empty panels.

    Games with different networks or lengths are never pooled.
    """
    answers = [layout for _, layout in results.in_each_part(figure.layout, figure.studies)]
    answers = [one for one in answers if any(p.kind != "quoted" for p in _filled(one.panels))]
    if not answers:
        raise Untestable("no finished run recorded what it shows")
    layouts = []
    for part, layout in enumerate(answers):
        panels, remark = [replace(panel, part=part) for panel in layout.panels], layout.remark
        if remark and any(other.remark != remark for other in answers):
            remark = f"{_listed(_games(panels))}: {remark}"
        panels = _filled(_split_by_game(panels, name_games=len(answers) > 1))
        layouts.append(Layout(panels, layout.columns, remark))
    return layouts


def _filled(panels: list[Panel]) -> list[Panel]:
    return [panel for panel in panels if _finite(panel).series]


def _arranged(panels: list[Panel], layouts: list[Layout]) -> tuple[list[Panel | None], int]:
    """The slots and the columns of the pooled picture, in which each part begins a row."""
    parts = [[panel for panel in panels if panel.part == part] for part in range(len(layouts))]
    legends = {frozenset(one.style for p in part for one in p.series) for part in parts}
    if len(parts) == 1 or (len(legends) == 1 and len(panels) <= layouts[0].columns):
        return [replace(panel, part=0) for panel in panels], layouts[0].columns
    widths = [min(len(part), layout.columns) for part, layout in zip(parts, layouts, strict=True)]
    slots: list[Panel | None] = []
    for part, width in zip(parts, widths, strict=True):
        for start in range(0, len(part), width):
            row = part[start : start + width]
            slots += [*row, *[None] * (max(widths) - len(row))]
    return slots, max(widths)


def _by_game(panels: list[Panel]) -> tuple[dict[str, list[Panel | None]], list[pl.DataFrame]]:
    """Each game's row of panels, and the CSV's rows for those that the pooled picture lacks."""
    grid: dict[str, list[Panel | None]] = {game: [] for game in _games(panels)}
    pooled_games, rows = [_games([panel.comparable()]) for panel in panels], []
    for game, row in grid.items():
        for panel, together in zip(panels, pooled_games, strict=True):
            alone = _reduced(panel.on({game}))
            row.append(replace(alone, title=f"{game}: {alone.title}") if alone.series else None)
            if alone.series and together != (game,):
                rows.append(_rows(alone, game))
    return grid, rows


def _pages(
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


def _split_by_game(panels: list[Panel], name_games: bool) -> list[Panel]:
    """A panel whose curves have no game in common, or are raw scores, becomes one for each.

    Their summaries name that game and, with `name_games`, so do the others'.
    """
    pooled: list[Panel] = []
    mixed: list[Panel] = []
    for panel in panels:
        comparable = panel.kind == "scatter" or shared_games(_finite(panel).series)
        raw = SCORE in (panel.x, panel.y) and len(_games([panel])) > 1
        (pooled if comparable and not raw else mixed).append(panel)
    if name_games:
        pooled = [_about(panel, _games([_finite(panel).comparable()])) for panel in pooled]
    return pooled + [_about(p.on({game}), (game,)) for game in _games(mixed) for p in mixed]


def _naming(panel: Panel, games: tuple[str, ...]) -> Panel:
    letter, _, words = panel.title.partition(" ")
    title = f"{panel.title} ({_listed(games)})" if words else f"{letter} {_listed(games)}"
    return replace(panel, title=title)


def _about(panel: Panel, games: tuple[str, ...]) -> Panel:
    if not panel.summary:
        return panel
    words, rows = panel.summary
    return replace(panel, summary=(f"On {_listed(games)}: {words}", rows))


def _letter(place: int) -> str:
    return ascii_lowercase[place] if place < len(ascii_lowercase) else str(place + 1)


def _finite(panel: Panel) -> Panel:
    series = [one.finite() for one in panel.series]
    return replace(panel, series=[one for one in series if len(one.table)])


def _undefined(asked: list[Panel], drawn: list[Panel]) -> str:
    """Names the panels that lost whole runs, so that none goes missing in silence."""

    def runs(panel: Panel) -> int:
        return sum(len(one.runs) for one in panel.series)

    losses = [
        f"{lost} of {runs(before)} in ({_letter(place)})"
        for place, (before, after) in enumerate(zip(asked, drawn, strict=True))
        if (lost := runs(before) - runs(after))
    ]
    reason = "Runs left out as undefined, as when a divisor is not positive"
    return f"{reason}: {', '.join(losses)}." if losses else ""


def _unlearnt(panels: list[Panel], results: Results) -> str:
    """Figures draw such runs, though no claim is tested on them. Twins are not meant to learn."""
    real = {run for study in results.studies for arm in results.arms(study) for run in arm.runs}
    shown = real & {run for panel in panels for one in panel.series for run in one.shown}
    failed = sum(not test.passed for run in shown if (test := learning_test(run, results)))
    if not failed:
        return ""
    aside = ", twins aside," if any(one.style.shuffled for p in panels for one in p.series) else ""
    verb = "has" if failed == 1 else "have"
    return f"{failed} of the {len(shown)} runs drawn{aside} {verb} not learnt."


def _games(panels: list[Panel]) -> tuple[str, ...]:
    return tuple(sorted({game for panel in panels for one in panel.series for game in one.games}))


def _listed(games: tuple[str, ...]) -> str:
    return ", ".join(games) if len(games) <= 3 else f"{len(games)} games"


def _reduced(panel: Panel) -> Panel:
    def reduce(one: Series) -> Series:
        one = replace(one, sources=())
        if panel.kind == "heat":
            return Series(one.style, cell_means(one.table))
        if panel.kind == "scatter":
            return replace(one, table=one.table.with_columns(low=None, high=None), exact=True)
        return replace(one, table=band(one.table).rename({"mean": "y"}))

    return replace(panel, series=[reduce(one) for one in panel.series], summary=None)


def _rows(panel: Panel, game: str) -> pl.DataFrame:
    """What a panel draws. A gain curve's baseline, and a row of dots, have no x."""
    x = pl.when(pl.col("x").is_finite() & pl.lit(panel.kind != "dots")).then("x")
    tables = [
        one.table.select(
            pl.lit(panel.title).alias("panel"),
            pl.lit(one.style.label).alias("series"),
            "game" if "game" in one.table else pl.lit(game).alias("game"),
            x,
            pl.exclude("game", "x"),
        )
        for one in panel.series
    ]
    return pl.concat(tables, how="vertical_relaxed")


def _footer(panels: list[Panel], results: Results, remark: str) -> str:
    seeds = sorted({seed for p in panels for one in p.series for seed in one.runs["seed"]})
    listed = f"{'seeds' if seeds[1:] else 'seed'} {', '.join(map(str, seeds))}"
    listed = listed if len(seeds) <= 10 else f"{len(seeds)} seeds"
    size = f"Size {results.size}; " if results.size else ""
    words = [f"{size}{_listed(_games(panels))}; {listed}."]
    if len(seeds) > 1 and any(panel.kind not in ("heat", "scatter") for panel in panels):
        words.append("Shaded: 95% t interval over seeds.")
    if any(_has_thin_points(panel) for panel in panels):
        words.append("Hollow marks rest on under three seeds, or on fewer runs than their curve.")
    if lost := sum(run.diverged_at is not None for _, run in results.every_run()):
        words.append(f"{lost} runs of this report diverged, and no figure includes them.")
    if fonts.lacking(" ".join(one.style.label for panel in panels for one in panel.series)):
        words.append("[U+…] stands for a character that no installed font has.")
    return " ".join(filter(None, [*words, remark, _unlearnt(panels, results)]))


def _has_thin_points(panel: Panel) -> bool:
    averaged = panel.series if panel.kind not in ("heat", "scatter") else []
    return any(band(one.table).select(THIN.any()).item() for one in averaged if not one.exact)


def _with_interval(mean: float, low: float | None, high: float | None) -> str:
    interval = "" if low is None else f" [{format_number(low)}, {format_number(high)}]"
    return format_number(mean) + interval


def _findings(panel: Panel) -> list[str]:
    """A panel's summary for its real runs, and then for their twins."""
    if not panel.summary:
        return []
    words, rows = panel.summary
    real = _quoted([one for one in panel.series if not one.style.shuffled], rows)
    twins = _quoted([one for one in panel.series if one.style.shuffled], rows)
    if real and twins:
        return [f"{words} {real}.", f"In the twins it {twins}."]
    return [f"{words} {real or twins}."] if real or twins else []


def _quoted(series: list[Series], rows: pl.Expr) -> str:
    """Each one's mean; or, of many, the lowest and the highest."""
    means = [(mean, one.style.label) for one in series if (mean := overall(one.table, rows))]
    means.sort(key=lambda entry: -entry[0][0])
    quotes = [f"{_with_interval(*mean)} for {label}" for mean, label in means]
    if len(quotes) > 3:
        return f"ranges from {quotes[-1]} to {quotes[0]}"
    return f"is {'; '.join(quotes)}" if quotes else ""
