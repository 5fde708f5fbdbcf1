"""Drawing panels whose numbers are already computed."""

import gc
import math
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from tdlens.report.drawing import fonts
from tdlens.report.drawing.figure import LINEAR_WITHIN, Panel, Series
from tdlens.report.drawing.style import PRINTED, RC, Style

VECTORS = {".pdf": "CreationDate", ".svg": "Date"}
"""Each with the field that would make its bytes depend on the time."""
_PANEL_INCHES = (3.9, 2.8)
_NARROWEST_PICTURE = 5.0
"""Inches. Shrunk to a phone's width, its type can still be read."""
_NARROWEST_PANEL = 2.1
THIN = (pl.col("seeds") < 3) | (pl.col("runs") < pl.col("runs").max())
"""The points of a curve that are drawn hollow."""
_HEAT_PIXELS = (480, 320)
_MOST_MARKS = 12
_ASIDE = 1.4
"""Where other episodes are drawn, as a multiple of the largest offset."""


@dataclass(frozen=True)
class Picture:
    """Its series' tables hold `x, y, low, high`, or a heat map's cells. None is an empty slot."""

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


def render(picture: Picture) -> None:
    """Write the PNG and the PDF."""
    with matplotlib.style.context(["default", RC, fonts.with_fonts(picture.words)]):
        figure = _compose(picture)
        figure.savefig(picture.path.with_suffix(".png"))
        figure.savefig(picture.path.with_suffix(".pdf"), metadata={"CreationDate": None})
    # A figure is full of cycles, so it would stay until the collector's next full pass.
    del figure
    gc.collect()


def render_bare(picture: Picture, path: Path, width: float) -> None:
    """For a paper: so many inches wide, with type of the size that it will be printed at."""
    with matplotlib.style.context(["default", RC, PRINTED, fonts.with_fonts(picture.words)]):
        _compose(picture, width).savefig(path, metadata={VECTORS[path.suffix]: None}, dpi=300)


class _Block(NamedTuple):
    """The panels of one part, and the legend below them."""

    slots: list[Panel | None]
    rows: int
    handles: list[Line2D]
    across: int

    @property
    def legend_inches(self) -> float:
        return 0.19 * math.ceil(len(self.handles) / self.across) + 0.1 if self.handles else 0


def _blocks(picture: Picture, columns: int, width: float) -> Iterator[_Block]:
    parts: dict[int, list[Panel | None]] = {}
    part = next(panel.part for panel in picture.panels if panel)
    for panel in picture.panels:
        part = panel.part if panel else part
        parts.setdefault(part, []).append(panel)
    for slots in parts.values():
        keyed = [panel for panel in slots if panel and panel.kind not in ("heat", "dots")]
        kinds = {one.style: panel.kind for panel in keyed for one in panel.series}
        handles = [_handle(style, kind) for style, kind in kinds.items()]
        longest = max((len(fonts.legible(style.label)) for style in kinds), default=1)
        lines = math.ceil(len(handles) / max(1, int(width / (0.75 + 0.065 * longest))))
        across = math.ceil(len(handles) / lines) if handles else 1
        yield _Block(slots, math.ceil(len(slots) / columns), handles, across)


def _compose(picture: Picture, printed_width: float = 0) -> Figure:
    columns, tall = min(picture.columns, len(picture.panels)), _PANEL_INCHES[1]
    width = printed_width or max(_NARROWEST_PICTURE, _PANEL_INCHES[0] * columns)
    title = textwrap.fill(_literal(picture.title), int(width * 10))
    footer = textwrap.fill(_literal(picture.footer), int(width * 17))
    above, below = 0.35 + 0.18 * title.count("\n"), 0.22 + 0.14 * footer.count("\n")
    if printed_width:
        columns = max(1, min(columns, int(width / _NARROWEST_PANEL)))
        above, below, tall = 0, 0.04, min(tall, 0.6 + 0.45 * width / columns)
    blocks = [*_blocks(picture, columns, width)]
    height = above + sum(tall * block.rows + block.legend_inches for block in blocks) + below
    top = (below + blocks[-1].legend_inches) / height
    layout = ConstrainedLayoutEngine(rect=(0, top, 1, 1 - top))
    figure = Figure((width, height), dpi=RC["savefig.dpi"], layout=layout)
    FigureCanvasAgg(figure)
    if not printed_width:
        figure.suptitle(title, x=0.008, ha="left", fontweight="bold", fontsize=11)
        figure.text(0.008, 0.06 / height, footer, fontsize=7.5, color="#555555", va="bottom")
    placed, gaps = _add_axes(figure, blocks, columns, tall)
    _fill(figure, placed, picture.colour_limit, min(40, int(12 * width / columns)))
    layout.execute(figure)
    # With any engine left, even that of "none", Matplotlib draws each file twice.
    figure.set_layout_engine(None)
    floors = [*(gap.get_position().y0 for gap in gaps), (below - 0.04) / height]
    for block, floor in zip(blocks, floors, strict=True):
        if block.handles:
            figure.legend(
                handles=block.handles,
                ncols=block.across,
                loc="lower center",
                bbox_to_anchor=(0.5, floor),
            )
    return figure


def _add_axes(
    figure: Figure, blocks: list[_Block], columns: int, tall: float
) -> tuple[dict[Axes, Panel], list[Axes]]:
    """Each panel's axes, and blank ones that keep room for the legends between blocks."""
    inner = 0.7 * tall  # A title, ticks and a label take the rest of a row.
    heights = [h for block in blocks for h in (*[inner] * block.rows, block.legend_inches + 0.05)]
    grid = figure.add_gridspec(len(heights) - 1, columns, height_ratios=heights[:-1])
    placed, gaps, row = {}, [], 0
    for block in blocks:
        if row:
            gaps.append(figure.add_subplot(grid[row - 1, 0]))
            gaps[-1].set_axis_off()
        for place, panel in enumerate(block.slots):
            if panel:
                placed[figure.add_subplot(grid[row * columns + place])] = panel
        row += block.rows + 1
    return placed, gaps


def _fill(figure: Figure, placed: dict[Axes, Panel], limit: float, title_letters: int) -> None:
    densities = any(panel.y_scale == "symlog" for panel in placed.values())
    norm, maps = Normalize(0 if densities else -limit, limit), []
    for axes, panel in placed.items():
        letters = int(0.8 * title_letters) if panel.kind == "heat" else title_letters
        title = textwrap.fill(_literal(panel.title), letters)
        axes.set(title=title, xlabel=panel.x, ylabel=panel.y)
        if panel.kind == "heat":
            maps.append((_heat(axes, panel, norm), axes, panel.value))
        else:
            _plot(axes, panel)
    if maps:
        (mesh, _, label), beyond = maps[0], "max" if densities else "both"
        rows = next(iter(placed)).get_gridspec().nrows  # type: ignore[union-attr]
        figure.colorbar(mesh, ax=[m[1] for m in maps], label=label, aspect=18 * rows, extend=beyond)


def _literal(text: str) -> str:
    """Users' labels are not formulas, and a leading underscore must not hide one."""
    return re.sub("^_", " _", fonts.legible(text)).replace("$", r"\$")


def _number(tick: float) -> str:
    """A tick that rounding left just off zero, or at minus zero, reads 0."""
    return f"{round(tick, 15) + 0:g}".replace("-", "−")


def _handle(style: Style, kind: str) -> Line2D:
    dash: Any = "none" if kind == "scatter" else style.dash
    marker = "" if kind == "line" else style.marker
    return Line2D(
        [], [], color=style.colour, linestyle=dash, marker=marker, label=_literal(style.label)
    )


def _arrays(table: pl.DataFrame) -> np.ndarray:
    return table.select("x", "y", "low", "high").cast(pl.Float64).to_numpy().T


def _line(axes: Axes, style: Style, table: pl.DataFrame, marked: bool = False) -> None:
    if len(table) == 1:
        _point(axes, style, table)
        return
    x, y, low, high = _arrays(table)
    axes.fill_between(x, low, high, color=style.colour, alpha=0.16, linewidth=0)
    axes.plot(x, y, color=style.colour, linestyle=style.dash)
    thin = table.filter("thin")
    _marks(axes, style, table if marked else thin[:: 1 + len(thin) // _MOST_MARKS])


def _marks(axes: Axes, style: Style, table: pl.DataFrame) -> None:
    for (thin,), points in table.partition_by("thin", as_dict=True).items():
        face = "white" if thin else style.colour
        axes.plot(points["x"], points["y"], style.marker, color=style.colour, markerfacecolor=face)


def _point(axes: Axes, style: Style, table: pl.DataFrame) -> None:
    x, _, low, high = _arrays(table)
    axes.vlines(x, low, high, color=style.colour, alpha=0.45, linewidth=2.5)
    _marks(axes, style, table)


def _plot(axes: Axes, panel: Panel) -> None:
    series = [
        replace(one, table=one.table.with_columns(thin=False if one.exact else THIN))
        for one in panel.series
    ]
    panel = replace(panel, series=series)
    if panel.kind == "gain":
        _gain(axes, panel.series)
    elif panel.kind == "dots":
        _dots(axes, panel.series)
    else:
        for one in panel.series:
            if panel.kind == "scatter":
                _point(axes, one.style, one.table)
            else:
                _line(axes, one.style, one.table, marked=panel.kind == "marked")
    for name, scale in (("x", panel.x_scale), ("y", panel.y_scale)):
        if scale == "log" and any((one.table[name] > 0).any() for one in panel.series):
            axes.set(**{f"{name}scale": "log"})
    if panel.level is not None:
        axes.axhline(panel.level, color="#555555", linestyle="dotted", linewidth=0.9)
    if panel.kind == "dots":
        axes.set_xlim(_limits(panel, log=False))
        axes.axvline(0, color="#888888", linewidth=0.6, zorder=0)
        if axes.get_xscale() == "linear":  # A power of ten would run into the axis's name.
            axes.xaxis.set_major_formatter(lambda tick, _: _number(tick))
    else:
        axes.set_ylim(_limits(panel, log=axes.get_yscale() == "log"))
    if axes.get_xscale() == "linear" and panel.kind != "gain":
        axes.xaxis.set_major_locator(MaxNLocator(4 if panel.kind == "dots" else 5))
    low, high = axes.get_ylim()
    if low < 0 < high and panel.kind != "dots":
        axes.axhline(0, color="#888888", linewidth=0.6, zorder=0)


def _limits(panel: Panel, log: bool) -> tuple[float, float]:
    """A linear axis includes zero and a logarithmic one spans a decade, so that a small change
    looks small. A band may reach beyond, since a wide one would flatten every curve."""
    _, y, low, high = np.hstack([_arrays(one.table) for one in panel.series])
    points = np.append(y, [] if panel.level is None else panel.level)
    if log:
        bottom, top = np.log10([points[points > 0].min(), points.max()])
        room = max(0.1 * (top - bottom), (1 - top + bottom) / 2)
        return 10 ** (bottom - room), 10 ** (top + room)
    bottom, top = min(0, points.min()), max(0, points.max())
    if panel.kind == "dots":  # There the interval is what is shown.
        bottom, top = np.nanmin([bottom, *low]), np.nanmax([top, *high])
    span = top - bottom or 1
    lowest = np.nanmin([bottom, *low]) if bottom < 0 else 0
    bottom, top = max(lowest, bottom - span / 2), min(np.nanmax([top, *high]), top + span / 2)
    return bottom - 0.04 * span, top + 0.04 * span


def _gain(axes: Axes, series: list[Series]) -> None:
    x = pl.col("x")
    edge = max(np.abs(one.table.filter(x.is_finite())["x"].to_numpy()).max() for one in series)
    for place, one in enumerate(series):
        style, table = one.style, one.table
        _line(axes, style, table.filter(x < 0))
        _line(axes, style, table.filter(x > 0, x.is_finite()))
        if len(centre := table.filter(x == 0)):
            peak = table.filter(x.abs() <= 1)
            axes.plot(peak["x"], peak["y"], color=style.colour, linewidth=0.5, alpha=0.6)
            _point(axes, style, centre)
        aside = edge * (_ASIDE + 0.3 * ((place + 0.5) / len(series) - 0.5))
        _point(axes, style, table.filter(x.is_infinite()).with_columns(x=pl.lit(aside)))
    ticks = [t for t in MaxNLocator(6, integer=True).tick_values(-edge, edge) if abs(t) <= edge]
    labels = [_number(tick) for tick in ticks]
    if any(one.table["x"].is_infinite().any() for one in series):
        ticks, labels = [*ticks, _ASIDE * edge], [*labels, "other\nepisodes"]
    axes.set_xticks(ticks, labels)


def _dots(axes: Axes, series: list[Series]) -> None:
    for row, one in enumerate(series):
        _, y, low, high = _arrays(one.table)
        axes.hlines([row] * len(y), low, high, color=one.style.colour, alpha=0.45, linewidth=3)
        _marks(axes, one.style, one.table.with_columns(x="y", y=pl.lit(row)))
    axes.set_yticks(
        range(len(series)), [textwrap.fill(_literal(one.style.label), 26) for one in series]
    )
    axes.set_ylim(len(series) - 0.5, -0.5)


def colour_limit(panels: Sequence[Panel]) -> float:
    """One scale for all these heat maps: from zero for densities, else about zero."""
    if not (maps := [panel for panel in panels if panel.kind == "heat"]):
        return 1.0
    values = np.concatenate([panel.series[0].table["value"].to_numpy() for panel in maps])
    densities = maps[0].y_scale == "symlog"
    return float(np.quantile(np.abs(values), 0.995 if densities else 0.95)) or 1.0


def _heat(axes: Axes, panel: Panel, norm: Normalize) -> Any:
    cells = panel.series[0].table
    xs, ys = (np.union1d(cells[name], cells[f"{name}_end"]) for name in "xy")
    # The first and last row and column are blank, for whatever lies beyond the cells.
    values = np.full((len(ys) + 1, len(xs) + 1), np.nan, np.float32)
    row, column = np.searchsorted(ys, cells["y"]), np.searchsorted(xs, cells["x"])
    values[1 + row, 1 + column] = cells["value"]
    axes.set(xlim=(xs[0], xs[-1]), ylim=(ys[0], ys[-1]))
    if panel.y_scale == "symlog":
        axes.set_yscale("symlog", linthresh=LINEAR_WITHIN, linscale=0.9)
        axes.set_ylim(-10, 10)
        axes.set_yticks(ticks := [-10, -1, -0.1, -0.01, 0, 0.01, 0.1, 1, 10])
        axes.set_yticklabels([_number(tick) for tick in ticks])
        values[values == 0] = np.nan
    axes.xaxis.set_major_locator(MaxNLocator(4))
    colours = "magma_r" if panel.y_scale == "symlog" else "RdBu_r"
    # For each rasterised mesh, Matplotlib's PDF would hold a canvas as large as the whole picture.
    across, up = map(_pixel_centres, (axes.xaxis, axes.yaxis), _HEAT_PIXELS)
    return axes.imshow(
        values[np.ix_(np.searchsorted(ys, up), np.searchsorted(xs, across))],
        cmap=colours,
        norm=norm,
        aspect="auto",
        interpolation="none",
        origin="lower",
        extent=(0, 1, 0, 1),
        transform=axes.transAxes,
    )


def _pixel_centres(axis: Axis, pixels: int) -> np.ndarray:
    """The values at even steps along an axis, whatever its scale."""
    scale = axis.get_transform()
    low, high = scale.transform(np.array(axis.get_view_interval()))
    return scale.inverted().transform(low + (high - low) * (np.arange(pixels) + 0.5) / pixels)
