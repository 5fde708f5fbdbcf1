import numpy as np
import polars as pl
import pytest

from tdlens.analysis.effects import Effect, relative
from tdlens.analysis.intervals import bootstrap, student
from tdlens.analysis.judge import Claim, above, below, weigh, within
from tdlens.analysis.results import Results
from tdlens.figures.sheet import work_out
from tdlens.figures.spec import Figure, Layout, Panel, Series
from tdlens.figures.style import Look


def _table(**games):
    rows = [(game, seed, 0.0, float(y)) for game, ys in games.items() for seed, y in enumerate(ys)]
    return pl.DataFrame(rows, ["game", "seed", "x", "y"], orient="row")


def test_the_interval_is_over_seeds_not_samples():
    table = _table(Pong=range(5))
    _, mean, low, high, runs = bootstrap(table).row(0)
    assert (mean, runs) == (2, 5)
    assert (low, high) == (pytest.approx(0.8, abs=0.21), pytest.approx(3.2, abs=0.21))
    assert bootstrap(pl.concat([table] * 50)).equals(bootstrap(table))


def test_seeds_are_resampled_within_games_which_weigh_equally():
    assert bootstrap(_table(Pong=[0] * 9, Hero=[100] * 3)).row(0) == (0, 50, 50, 50, 12)


def test_one_seed_has_no_interval():
    assert bootstrap(_table(Pong=[1])).row(0) == (0, 1, None, None, 1)


def test_students_interval_by_hand():
    assert student(np.array([1.0, 2, 3])) == pytest.approx((2, 2 - 2.484, 2 + 2.484), abs=1e-3)


def _effect(values, game="Pong"):
    return Effect({(game, seed): value for seed, value in enumerate(values)})


def _verdict(region, effect, grain=0):
    return weigh(Claim("T", "", "", region, "", None, grain), effect)


def test_comparisons_pair_seeds():
    difference = _effect([1.1, 101.0, 50.9, 7]) - _effect([0, 100, 50])
    verdict = _verdict(above(), difference)
    assert (verdict.verdict, verdict.seeds, verdict.effect) == ("supported", 3, pytest.approx(1))
    assert relative(_effect([3]), _effect([1])).by_seed().tolist() == [1]


def test_a_seed_that_lacks_a_game_is_not_shifted():
    effect = Effect(_effect([0, 0, 0]).values | _effect([10, 10], "Hero").values)
    assert effect.by_seed().tolist() == [5, 5, 5]


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize(("region", "edge"), [(above(), 0), (below(), 0), (within(3), 3)])
def test_the_edge_of_a_claim_gets_a_verdict_one_time_in_twenty(seeds, region, edge):
    trials = np.random.default_rng(0).normal(edge, 1, (1500, seeds))
    share = np.mean([_verdict(region, _effect(t)).verdict != "inconclusive" for t in trials])
    assert 0.02 < share < 0.065


def test_a_wide_interval_never_supports_equivalence():
    assert _verdict(within(0.1), _effect([-1, 0, 1])).verdict == "inconclusive"
    assert _verdict(within(0.1), _effect([-0.01, 0, 0.01])).verdict == "supported"


def test_tied_whole_numbers_are_not_certain():
    assert _verdict(below(), _effect([-1, -1, -1]), grain=1).verdict == "inconclusive"


def test_the_seeds_that_it_asks_for_would_mostly_settle_it():
    note = _verdict(above(), _effect([-0.5, 0.5, 1.5])).note
    seeds = int(note.split()[1])
    trials = np.random.default_rng(0).normal(0.5, 1, (400, seeds))
    share = np.mean([_verdict(above(), _effect(t)).verdict == "supported" for t in trials])
    assert 0.7 < share < 0.9


def test_too_little_data_says_so():
    assert "One seed" in _verdict(above(), _effect([5])).note
    partial = _verdict(above(), _effect([5, np.nan, 5.1]))
    assert partial.verdict == "inconclusive"
    assert "Undefined for 1 of 3" in partial.note


def test_a_relative_difference_of_pure_noise_seldom_gets_a_verdict():
    trials = np.random.default_rng(0).normal(size=(1500, 2, 3))
    verdicts = [_verdict(above(), relative(_effect(a), _effect(b))) for a, b in trials]
    assert np.mean([verdict.verdict != "inconclusive" for verdict in verdicts]) < 0.065


def test_a_pooled_curve_keeps_the_points_that_every_game_has():
    table = pl.DataFrame({"game": list("AABB"), "seed": 0, "x": [1, 2, 2, 3], "y": [1, 1, 5, 5]})
    (curve,) = Panel("", "", "", [Series(Look("flat"), table)]).comparable().series
    assert curve.table["x"].to_list() == [2, 2]


def test_curves_with_no_game_in_common_are_not_pooled():
    tables = {"both": _table(A=[1], B=[5]), "first": _table(A=[2]), "second": _table(B=[3])}
    series = [Series(Look(label), table) for label, table in tables.items()]
    layout = Layout([Panel("", "", "", series, summary=("Gain", pl.lit(True)))])
    sheet = work_out(Figure("f", (), "", "", "", lambda _: layout), Results("", {}, {}, {}))
    assert sheet.table.select("game", "series", "y").rows() == [
        ("A", "both", 1), ("A", "first", 2), ("B", "both", 5), ("B", "second", 3)
    ]  # fmt: skip
    assert sheet.findings[0] == "Gain on A is 2 for first; 1 for both."
