"""The figure of measures against the score, with their correlations."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from tdlens.report.drawing import captions
from tdlens.report.drawing.estimates import Estimates, as_table, lettered, numbers, row, sentence
from tdlens.report.drawing.figure import SCORE, Panel, Series
from tdlens.report.drawing.fonts import literal
from tdlens.report.drawing.style import Style, told_apart
from tdlens.report.drawing.sweep import words_of
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Untestable
from tdlens.report.stats import across
from tdlens.report.stats.correlation import LEAST_SEEDS, correlation
from tdlens.report.stats.intervals import Interval

DRAWN = (
    "Each mark is a run. The correlation is Pearson's, over the arms and seeds of a game, and is "
    "averaged over games. A correlation across arms is not a cause: whatever an arm changes may "
    "move the measure and the score separately."
)
_COLUMNS = (
    *("panel", "series", "game", "seed", "x", "y", "low", "high", "runs", "seeds"),
    *("measure", "value", "score", "counted"),
)
_ROWS_PER_PANEL = 10


def layout(
    results: Results, study: str, measures: Sequence[str], required: bool, score: str
) -> Estimates:
    """Unless they are `required`, measures that cannot be drawn are left out."""
    arms = across.agents(results.studies[study])
    styles = dict(zip(*told_apart(results, arms), strict=True))
    scores = across.read_scores(arms, score)
    across.require_alike(scores)
    try:
        learnt, notes = across.admitted(scores, results)
    except Untestable as reason:
        learnt, notes = [], [f"No correlation is given, since {reason}."]
    if lost := [styles[arm].label for arm in scores if arm.diverged]:
        notes.append(f"Runs diverged in: {'; '.join(lost)}.")
    points, refused = {}, dict[str, list[str]]()
    for measure in measures:
        values = {}
        try:
            values = across.read([*scores], measure)
            across.require_alike(values)
            points[measure] = _points(values, scores, styles, learnt)
        except Untestable as reason:
            if required:
                raise
            if values:
                refused.setdefault(str(reason), []).append(measure)
    if not points:
        raise Untestable(next(iter(refused), "its runs recorded no measure beside the score"))
    notes += [f"Leaves out {', '.join(some)}, since {why}." for why, some in refused.items()]
    return _figure(results, points, styles, notes, score)


def _points(
    values: across.ByArm, scores: across.ByArm, styles: dict[Arm, Style], games: list[str]
) -> pl.DataFrame:
    """Each run that has both numbers, and whether it is `counted` in the correlation.

    Which runs lack a number depends on the outcome, so an arm counts on a game only if none does.
    Arms that differ only in their probes are the same runs, which count once.
    """
    rows, seen = [], []
    for arm, effect in values.items():
        x, y = effect.known(), scores[arm].known()
        cells = [(run.game, run.seed) for run in arm.runs + arm.diverged]
        whole = {*games} - {cell[0] for cell in cells if cell not in x or cell not in y}
        for game, seed in sorted(x.keys() & y.keys()):
            if (run := (game, seed, arm.learning())) not in seen:
                seen.append(run)
                place = [*styles].index(arm)
                rows.append((place, game, seed, x[game, seed], y[game, seed], game in whole))
    if not rows:
        raise Untestable("no run has both the measure and a score")
    return pl.DataFrame(rows, ["arm", "game", "seed", "value", "score", "counted"], orient="row")


def _correlation(runs: pl.DataFrame) -> Interval:
    axes = [np.unique(runs[k].to_numpy(), return_inverse=True) for k in ("game", "arm", "seed")]
    x, y = np.full((2, *(len(labels) for labels, _ in axes)), math.nan)
    cells = tuple(places for _, places in axes)
    x[cells], y[cells] = runs["value"].to_numpy(), runs["score"].to_numpy()
    return correlation(x, y)


def _by_game(runs: pl.DataFrame) -> dict[str, pl.DataFrame]:
    """The runs that give each game's correlation and, under `all`, that over several."""
    varies = (pl.col("value").n_unique() > 1) & (pl.col("score").n_unique() > 1) & (pl.len() > 2)
    runs = runs.filter("counted").filter(varies.over("game"))
    games = {game: runs.filter(game=game) for game in sorted(set(runs["game"]))}
    return ({"all": runs} if len(games) > 1 else {}) | games


def _standardised(runs: pl.DataFrame) -> pl.DataFrame:
    """With `x` and `y` in standard deviations from their game's mean."""
    games = runs.partition_by("game", maintain_order=True)

    def of(values: pl.Series) -> np.ndarray:
        raw = values.to_numpy()
        return (raw - raw.mean()) / raw.std() if np.ptp(raw) else np.zeros(len(raw))

    return pl.concat(one.with_columns(x=of(one["value"]), y=of(one["score"])) for one in games)


def _scatters(
    measure: str, runs: pl.DataFrame, styles: dict[Arm, Style], pooled: bool
) -> list[Panel]:
    def panel(title: str, x: str, y: str, shown: pl.DataFrame) -> Panel:
        marks = shown.with_columns(
            measure=pl.lit(measure), low=None, high=None, thin=~pl.col("counted")
        )
        series = [
            Series(style, own)
            for place, style in enumerate(styles.values())
            if len(own := marks.filter(arm=place))
        ]
        return Panel(title, literal(x), y, series, "scatter")

    words, games = words_of(measure), sorted(set(runs["game"]))
    if pooled:
        return [
            panel(words, f"{measure}, standardised", "score, standardised", _standardised(runs))
        ]
    raw = runs.with_columns(x="value", y="score")
    titles = {game: f"{game}: {words}" if games[1:] else words for game in games}
    return [panel(title, measure, SCORE, raw.filter(game=game)) for game, title in titles.items()]


def _figure(
    results: Results,
    points: dict[str, pl.DataFrame],
    styles: dict[Arm, Style],
    notes: list[str],
    score: str,
) -> Estimates:
    games = {game for runs in points.values() for game in runs["game"]}
    pooled = len(games) > 1 and len(points) > 1
    scatters = [p for name, runs in points.items() for p in _scatters(name, runs, styles, pooled)]
    dots, estimates = [], list[dict[str, object]]()
    for measure, runs in points.items():
        for place, (game, counted) in enumerate(_by_game(runs).items()):
            found, on = _correlation(counted), sorted(set(counted["game"]))
            sizes = {"runs": len(counted), "seeds": counted["seed"].n_unique()}
            estimates.append({"series": measure, "game": game, **numbers(found), **sizes})
            label = measure if len(on) == len(games) else f"{measure} ({', '.join(on)})"
            if not place:
                dots.append(row(Style(label, "#555555"), found))
    count = math.ceil(len(dots) / _ROWS_PER_PANEL)
    parts = [dots[len(dots) * i // count : len(dots) * (i + 1) // count] for i in range(count)]
    title = f"Correlation with the {words_of(score)}"
    summaries = [Panel(title, "Pearson's r", "", part, "dots") for part in parts]
    panels = lettered([*summaries, *scatters])
    rows = [one | {"panel": "correlation", "measure": one["series"]} for one in estimates]
    for panel in panels[count:]:
        for one in panel.series:
            named = {"panel": panel.title, "series": one.style.label}
            rows += [named | run for run in one.table.to_dicts()]
    findings = [sentence(f"The c{title[1:]}", replace(summaries[0], series=dots))] if dots else []
    remark = " ".join([*_reading(dots, scatters, pooled), *notes])
    return Estimates(
        panels,
        4 if len(panels) > 3 else 3,
        captions.footer(scatters, results, remark),
        table=as_table(rows, _COLUMNS),
        findings=findings or notes,
    )


def _reading(dots: list[Series], scatters: list[Panel], pooled: bool) -> list[str]:
    """How to read the marks that this picture has."""
    words = []
    if pooled:
        words.append("Each game's runs are in standard deviations from their mean.")
    if not all(one.table["thin"][0] for one in dots):
        words.append("Bars: 95% jackknife interval over seeds, for each measure taken alone.")
    if any(one.table["thin"][0] for one in dots):
        words.append(
            f"A hollow correlation has no interval: it needs {LEAST_SEEDS} seeds of each arm, and "
            "runs that vary without any one of them."
        )
    if any(one.table["thin"].any() for panel in scatters for one in panel.series):
        words.append(
            "Hollow runs are in no correlation: a run of their arm diverged or lacks a number, or "
            "no arm has learnt their game."
        )
    return words
