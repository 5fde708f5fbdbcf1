"""From a figure's per-seed tables to its pictures, its CSV and the findings of its caption."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_lowercase

import polars as pl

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
    layout = _layout(figure, results)
    shown = [panel for panel in layout.panels if panel.kind != "quoted"]
    drawn = [panel for panel in _split_by_game(shown) if _finite(panel).series]
    if not (whole := [_finite(panel) for panel in drawn]):
        raise Untestable("no finished run recorded what it shows")
    if len(whole) > 1:
        whole = [replace(p, title=f"({_letter(i)}) {p.title}") for i, p in enumerate(whole)]
    path, games = Path(study, figure.name), _games(whole)
    remarks = [layout.remark, _undefined(drawn, whole), _unlearnt(study, games, results)]
    remark = " ".join(filter(None, remarks))
    panels = [panel.comparable() for panel in whole]
    pooled, pooled_games = [_reduced(p) for p in panels], [_games([p]) for p in panels]
    rows = [_rows(p, POOLED if g[1:] else g[0]) for p, g in zip(pooled, pooled_games, strict=True)]
    if len(set(pooled_games)) > 1:
        pooled = [
            replace(p, title=f"{p.title.rstrip()} ({_listed(g)})")
            for p, g in zip(pooled, pooled_games, strict=True)
        ]
    footer = _footer(panels, results, remark)
    pictures = [
        Picture(path, figure.title, footer, [*pooled], layout.columns, colour_limit(pooled))
    ]
    if any(len(_games([panel])) > 1 for panel in whole):
        grid: dict[str, list[Panel | None]] = {game: [] for game in games}
        for game, row in grid.items():
            for panel, together in zip(whole, pooled_games, strict=True):
                alone = _reduced(panel.on({game}))
                row.append(replace(alone, title=f"{game}: {alone.title}") if alone.series else None)
                if alone.series and together != (game,):
                    rows.append(_rows(alone, game))
        limit = colour_limit([panel for row in grid.values() for panel in row if panel])
        for number, (some, slots, columns) in enumerate(_pages(grid), start=1):
            name = f"{figure.name}_by_game" + f"_{number}" * (number > 1)
            footer = _footer([panel.on(set(some)) for panel in whole], results, remark)
            title = figure.title + f": {some[0]} to {some[-1]}" * (len(some) < len(games))
            pictures.append(Picture(path.with_name(name), title, footer, slots, columns, limit))
    quoted = panels + [_finite(p).comparable() for p in layout.panels if p.kind == "quoted"]
    findings = [sentence for panel in quoted if (sentence := _finding(panel))]
    return PreparedFigure(
        figure, study, pictures, pl.concat(rows, how="diagonal_relaxed"), findings
    )


def _layout(figure: Figure, results: Results) -> Layout:
    """Games with different networks or lengths are never pooled: each part gets its own panels."""
    layouts = [layout for _, layout in results.in_each_part(figure.layout, figure.studies)]
    drawn = [one for one in layouts if any(p.series for p in one.panels if p.kind != "quoted")]
    if len(drawn) < 2:
        return (drawn or layouts)[0]
    panels = [_about_its_games(panel) for layout in drawn for panel in layout.panels]
    remarks = dict.fromkeys(layout.remark for layout in drawn if layout.remark)
    return Layout(panels, max(layout.columns for layout in drawn), " ".join(remarks))


def _about_its_games(panel: Panel) -> Panel:
    if not panel.summary or SCORE in (panel.x, panel.y):  # Scores are quoted for each game anyway.
        return panel
    words, rows = panel.summary
    return replace(panel, summary=(f"{words} on {_listed(_games([panel]))}", rows))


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


def _split_by_game(panels: list[Panel]) -> list[Panel]:
    """A panel whose curves have no game in common, or are raw scores, becomes one for each."""
    pooled: list[Panel] = []
    mixed: list[Panel] = []
    for panel in panels:
        comparable = panel.kind == "scatter" or shared_games(_finite(panel).series)
        raw = SCORE in (panel.x, panel.y) and len(_games([panel])) > 1
        (pooled if comparable and not raw else mixed).append(panel)
    for game in _games(mixed):
        for panel in mixed:
            summary = panel.summary and (f"{panel.summary[0]} on {game}", panel.summary[1])
            pooled.append(replace(panel.on({game}), summary=summary))
    return pooled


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


def _unlearnt(study: str, games: tuple[str, ...], results: Results) -> str:
    """Figures draw such runs, though no claim is tested on them."""
    runs = [run for arm in results.arms(study) for run in arm.runs if run.game in games]
    tests = [learning_test(run, results) for run in runs]
    failed = sum(not test.passed for test in tests if test)
    return f"{failed} of the {len(tests)} runs of {study} have not learnt." if failed else ""


def _games(panels: list[Panel]) -> tuple[str, ...]:
    return tuple(sorted({game for panel in panels for one in panel.series for game in one.games}))


def _listed(games: tuple[str, ...]) -> str:
    return ", ".join(games) if len(games) <= 3 else f"{len(games)} games"


def _reduced(panel: Panel) -> Panel:
    def reduce(one: Series) -> Series:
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
    listed = f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"
    listed = listed if len(seeds) <= 10 else f"{len(seeds)} seeds"
    size = f"Size {results.size}; " if results.size else ""
    words = [f"{size}{_listed(_games(panels))}; {listed}."]
    if len(seeds) > 1 and any(panel.kind not in ("heat", "scatter") for panel in panels):
        words.append("Shaded: 95% t interval over seeds.")
    if any(_has_thin_points(panel) for panel in panels):
        words.append("Hollow marks rest on under three seeds, or on fewer runs than their curve.")
    if lost := sum(run.diverged_at is not None for _, run in results.every_run()):
        words.append(f"{lost} runs of this report diverged, and no figure includes them.")
    return " ".join([*words, remark]).strip()


def _has_thin_points(panel: Panel) -> bool:
    averaged = panel.series if panel.kind not in ("heat", "scatter") else []
    return any(band(one.table).select(THIN.any()).item() for one in averaged if not one.exact)


def _with_interval(mean: float, low: float | None, high: float | None) -> str:
    interval = "" if low is None else f" [{format_number(low)}, {format_number(high)}]"
    return format_number(mean) + interval


def _finding(panel: Panel) -> str:
    """The series that are highest and lowest on a panel's summary."""
    if not panel.summary:
        return ""
    words, rows = panel.summary
    means = [(mean, s.style.label) for s in panel.series if (mean := overall(s.table, rows))]
    means.sort(key=lambda entry: -entry[0][0])
    quotes = [f"{_with_interval(*mean)} for {label}" for mean, label in means]
    if len(quotes) > 3:
        return f"{words} ranges from {quotes[-1]} to {quotes[0]}."
    return f"{words} is {'; '.join(quotes)}." if quotes else ""
