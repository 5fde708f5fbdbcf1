"""From per-seed tables to the numbers that a figure draws and a caption quotes."""

import polars as pl

from tdlens.analysis.intervals import bootstrap

CELL = ["x", "x_end", "y", "y_end"]


def game_cells(table: pl.DataFrame) -> pl.DataFrame:
    """A heat map's cells, averaged over each game's seeds."""
    return _grouped(table, [*CELL, "game"], pl.col("value").mean(), pl.len().alias("runs"))


def cell_means(by_game: pl.DataFrame) -> pl.DataFrame:
    """The cells of `game_cells`, averaged over games."""
    return _grouped(by_game, CELL, pl.col("value").mean(), pl.col("runs").sum().cast(pl.Int64))


def _grouped(table: pl.DataFrame, keys: list[str], *aggregates: pl.Expr) -> pl.DataFrame:
    return table.sort(keys, maintain_order=True).group_by(keys, maintain_order=True).agg(aggregates)


def overall(table: pl.DataFrame, rows: pl.Expr) -> tuple[float, float | None, float | None] | None:
    """The mean `y` of some rows with its bootstrap interval; None if there are none."""
    means = bootstrap(table.filter(rows).with_columns(x=pl.lit(0.0)))
    return means.select("mean", "low", "high").row(0) if len(means) else None
