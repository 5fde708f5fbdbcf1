"""The rows that say what a claim means: beyond its null, after equal updates, once converged."""

import math

import numpy as np
import polars as pl
import pytest
from matplotlib.markers import MarkerStyle

import synthetic
from synthetic import NEAR, K
from tdlens.papers.client import CLAIMS
from tdlens.report.declare import FIGURES
from tdlens.report.drawing.prepare import prepare
from tdlens.report.loading.stored import Untestable
from tdlens.report.stats.judging import judge

BY_ID = {claim.id: claim for claim in CLAIMS}
REACH, LAMBDAS = 0.5, (0, 0.5, 0.9)


def _verdict(id, results):
    return judge(BY_ID[id], results)[0]


def _null(lam):
    return REACH * np.mean([(0.99 * lam) ** k for k in range(1, 11)])


def _plant(run, extra):
    """Its gain is the null's plus `extra` × λ. Its errors dwarf the step, which so does no harm."""
    curve = np.where(K == 0, 1, REACH * (0.99 * run.lam) ** abs(K) + extra * run.lam * NEAR)
    rows = pl.DataFrame({"update": 900, "offset": [*K.tolist(), None], "count": 32})
    run.made["gain"] = pl.concat(
        rows.with_columns(
            gain=np.append(curve + run.noise(61) / 100, 0),
            estimator=pl.lit(estimator),
            scored_by=pl.lit(scoring),
        )
        for estimator in ("step", "single")
        for scoring in ("own", "td")
    )
    moved = np.append(np.where(K == 0, 1, REACH), REACH)
    run.made["factors"] = pl.concat(
        rows.with_columns(value=size * moved, own=size, factor=pl.lit(factor))
        for factor, size in (("movement", 1.0), ("error_product", 1e9))
    )


def _lambdas(extra, old_seeds=()):
    results = synthetic.results(1, 5, studies=["td_lambda"])
    for _, run in results.every_run():
        _plant(run, extra)
        if run.seed in old_seeds:  # Offset 0 counts other samples, and there is no `own`.
            count = pl.when(offset=0).then(64).otherwise("count")
            run.made["factors"] = run.made["factors"].drop("own").with_columns(count=count)
    return results


@pytest.mark.parametrize(("extra", "outcome"), [(0.02, "supported"), (0.3, "contradicted")])
def test_the_share_of_the_slope_beyond_the_null(extra, outcome):
    of_null = np.polyfit(LAMBDAS, [*map(_null, LAMBDAS)], 1)[0]
    verdict = _verdict("X5", _lambdas(extra))
    assert verdict.effect == pytest.approx(extra / (of_null + extra), abs=1e-3)
    assert verdict.outcome == outcome


def test_the_figure_draws_gain_and_its_null_against_lambda():
    table = prepare(FIGURES["gain_null_truth_single"], _lambdas(0.1)).table
    measured, null = (rows["y"] for rows in table.partition_by("series"))
    assert [*null] == pytest.approx([*map(_null, LAMBDAS)], abs=1e-4)
    assert [*(measured - null)] == pytest.approx([0, 0.05, 0.09], abs=1e-4)


def test_a_null_that_only_the_newer_runs_have_gets_a_hollow_mark():
    (panel,) = FIGURES["gain_null_truth_single"].layout(_lambdas(0.1, old_seeds={0, 1})).panels
    _, null = (series.finite() for series in panel.series)
    assert [*null.band["thin"]] == [False, True, True]
    assert MarkerStyle(null.style.marker).is_filled(), "only an outline can be drawn hollow"


def test_the_figure_is_left_out_where_only_one_lambda_has_a_null():
    with pytest.raises(Untestable, match="no null at some λ"):
        prepare(FIGURES["gain_null_truth_single"], _lambdas(0.1, old_seeds=range(5)))


def test_runs_too_old_to_have_a_null_leave_it_to_the_newer_ones():
    results = _lambdas(0.1, old_seeds={0, 1})
    share, slope = _verdict("X5", results), _verdict("G11a-own-single", results)
    assert (share.seeds, slope.seeds) == (3, 5) and "too old" in share.note
    assert slope.null.beyond.mean == pytest.approx(0.1, abs=1e-3)
    assert "Only 3 of its 5" in slope.null_note
    assert _verdict("X5", _lambdas(0.1, old_seeds=range(5))).outcome == "not tested"


def test_an_effect_of_length_alone_vanishes_after_equal_updates():
    """srank falls by 1 and the log loss rises by 0.001 in 100 updates, whatever the period."""
    results = synthetic.results(1, 3, studies=["rank"])
    for run in (run for _, run in results.every_run() if run.source == "offline"):
        updates = np.arange(0, run.s["updates"] + 1, run.s["updates"] // 10)
        run.made["features"] = pl.DataFrame({"update": updates, "srank": 100 - updates / 100})
        phases = {"update": updates[1:], "count": 1}
        middles = (updates[1:] + updates[:-1]) / 2
        run.made["loss"] = pl.DataFrame(phases | {"loss": 1 + middles / 1e5})
    # The periods are 25 and 125, and the runs make 400 and 2,000 updates.
    assert _verdict("R2a", results).effect == pytest.approx(-16 / math.log2(5))
    assert _verdict("R3a", results).effect > 0.005
    for id in ("R2a-equal", "R3a-equal"):
        verdict = _verdict(id, results)
        assert verdict.effect == pytest.approx(0, abs=1e-9) and "at update 400" in verdict.note


def test_a_sarsa_that_has_not_converged_tests_nothing():
    params = synthetic.parameters(3)
    blocks = params["sizes"][synthetic.SIZE]["studies"]["rank"]
    assert "target_period=5" in _verdict("R5b", synthetic.results(1, 3, params=params)).arms[0]
    blocks[:] = [block for block in blocks if block.get("objective") != "sarsa"]
    verdict = _verdict("R5b", synthetic.results(1, 3, params=params))
    assert verdict.outcome == "not tested" and f"{0.99**16:.0%}" in verdict.note
