"""Which runs can bear a verdict: on folders of runs, and on made-up runs of the pipeline."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch
import torch.nn.functional as F

import synthetic
import tdlens
from support import stored
from tdlens.papers.client import CLAIMS
from tdlens.report.loading.named import named
from tdlens.report.loading.results import Results
from tdlens.report.stats.contrasts import contrast
from tdlens.report.stats.judging import judge, judge_all
from tdlens.report.stats.learnt import learning_test
from tdlens.store.records import Record

BY_ID = {claim.id: claim for claim in CLAIMS}
NOISE = [0.1, -0.1, 0.0, 0.2, -0.2]


@pytest.fixture
def compared(tmp_path):
    """Compares two folders. A side maps a seed to its `features`, its length and its settings."""

    def compare(first, second, measure="entropy_rank"):
        for name, side in {"a": first, "b": second}.items():
            for seed in range(5):
                columns, reached, settings = side(seed)
                run = stored(
                    tmp_path / name / str(seed), {"features": pl.DataFrame(columns)}, reached
                )
                settings = run.record.settings | {"seed": seed} | settings
                replace(run.record, settings=settings).write(
                    run.store.path(run.name, "record.json")
                )
        return tdlens.compare(tmp_path / "a", tmp_path / "b", measure)

    return compare


def _side(rank, reached=200, planned=200, states=2048, probed=None, **settings):
    def run(seed):
        end = reached[seed] if isinstance(reached, list) else reached
        value = rank * (1 + NOISE[seed] / 10)
        columns = {"update": [0, probed or end], "entropy_rank": value, "srank": value}
        return columns | {"states": states}, end, {"updates": planned} | settings

    return run


@pytest.mark.parametrize(
    ("first", "second", "reason"),
    [
        (_side(50, reached=20), _side(10), "stopped after different numbers of updates, from 20"),
        (_side(50, reached=[200, 200, 20, 200, 200]), _side(10), "from 20 to 200"),
        (_side(50, 20, None), _side(10, 200, None), "give every Lens an `updates`"),
        (_side(50, planned=400, probed=160), _side(10), "last probed at different updates"),
        (_side(50, states=48), _side(10, states=2000), "numbers of states (2000 and 48)"),
        (_side(50, srank_delta=0.05), _side(10), "different values of `srank_delta`"),
    ],
)
def test_runs_that_are_not_alike_get_no_verdict(compared, first, second, reason):
    found = compared(first, second, "srank")
    assert (found.verdict, found.tested, found.q_value) == ("not tested", False, None)
    assert reason in found.note
    assert str(found) == f"srank: {found.note}"


@pytest.mark.parametrize(
    ("first", "second", "note"),
    [
        (
            _side(50, 20, 20),
            _side(10),
            "Its runs differ in length by design, from 20 to 200 updates.",
        ),
        (_side(50, reached=150), _side(10, reached=150), ""),
        (_side(50, planned=None), _side(10), ""),
        (_side(50, states=48), _side(10, states=48), ""),
        (_side(50, states=2003), _side(10, states=2000), ""),
        (_side(50, srank_delta=0.05), _side(10), ""),
    ],
)
def test_runs_that_are_alike_or_differ_by_design_get_one(compared, first, second, note):
    found = compared(first, second)
    assert (found.verdict, found.effect, found.note) == ("higher", pytest.approx(40), note)


@pytest.mark.parametrize(("last", "tested"), [(110, True), (150, False), (None, False)])
def test_traces_with_a_large_or_unknown_hole_get_no_verdict(compared, tmp_path, last, tested):
    compared(_side(50), _side(10))
    record = Record.read(path := tmp_path / "a/2/record.json")
    replace(record, results=record.results | {"holes": [[101, last]]}).write(path)
    found = tdlens.compare(tmp_path / "a", tmp_path / "b")
    assert (found.tested, "seed 2 on Pong" in found.note) == (tested, not tested)


def _dormant(late, jitter=0.01):
    """Twenty probes over 3,000 updates, which end in these values."""

    def run(seed):
        values = np.array([0.3] * (21 - len(late)) + late) + jitter * NOISE[seed]
        return {"update": np.arange(0, 3001, 150), "dormant": values}, 3000, {"updates": 3000}

    return run


@pytest.mark.parametrize(
    ("late", "verdict"),
    [
        ([0.07], "inconclusive"),
        ([0.07, 0.3, 0.3, 0.07], "inconclusive"),
        ([0.5, 0.5, 0.5, 0.5, 0.07], "inconclusive"),
        ([0.1, 0.3, 0.2, 0.1, 0.07], "lower"),
    ],
)
def test_a_final_value_needs_the_other_late_probes_to_agree(compared, late, verdict):
    found = compared(_dormant(late), _dormant([], jitter=0), "dormant")
    assert (found.verdict, found.effect) == (verdict, pytest.approx(-0.23))
    assert ("not at the other late probes" in found.note) == (verdict == "inconclusive")


@pytest.mark.parametrize("name", ["dormant_mean", "features.dormant_mean"])
def test_a_mean_is_over_the_probes_after_the_burn_in(compared, name):
    early = _dormant([0.9] * 5 + [0.3] * 14 + [0.46, 0.14 + 0.32])
    assert compared(early, _dormant([]), name).effect == pytest.approx(0.32 / 16)


def test_means_over_different_probes_are_not_compared(compared):
    def falling(probes):
        updates = np.arange(0, 101, 100 // probes)
        return lambda seed: ({"update": updates, "srank": 200 - updates}, 100, {})

    assert (
        "probed a different number of times" in compared(falling(5), falling(50), "srank_mean").note
    )


def test_a_column_may_itself_be_called_a_mean(tmp_path):
    table = pl.DataFrame({"update": [5, 10, 10], "x": [1, 2, 4], "y": 0, "y_mean": [7, 8, 8]})
    run = stored(tmp_path, {"own": table}, 10)
    assert [named(f"own.{name}").of(run) for name in ("x", "x_mean", "y_mean")] == [3, 2, 8]


def test_a_lens_records_its_loss_so_that_gains_are_compared_in_one_unit(tmp_path):
    losses = {
        "default": None,
        "mse": lambda a, b: F.mse_loss(a, b, reduction="none"),
        "huber": lambda a, b: F.huber_loss(a, b, reduction="none"),
    }
    torch.manual_seed(0)
    path, model = torch.randn(101, 4), torch.nn.Linear(4, 2)
    arrays = path[:-1], torch.randint(2, (100,)), torch.randn(100), path[1:], torch.zeros(100) > 0
    off = {"trials": 1, "feature_probes": 0, "interference_probes": 0}
    for name, loss in losses.items():
        optimizer = torch.optim.SGD(model.parameters(), 0.01)
        tdlens.snapshot(
            model, tdlens.Episodes(*arrays), optimizer, folder=tmp_path / name, loss=loss, **off
        )
    assert tdlens.compare(tmp_path / "mse", tmp_path / "default", "gain").tested
    assert "different losses" in tdlens.compare(tmp_path / "huber", tmp_path / "mse", "gain").note


def _study(blocks, seeds=5):
    params = synthetic.parameters(seeds)
    params["sizes"][synthetic.SIZE]["studies"]["mine"] = blocks
    return synthetic.results(1, 0, params=params | {"studies": ["mine"]})


def _judged(results, measure):
    return judge(contrast("h", ("mine", 1), ("mine", 0), measure, results), results)


@pytest.mark.parametrize(
    ("change", "refused", "judged"),
    [
        ({"loss": "huber"}, ["gain", "lasting_gain", "loss", "gap", "interference"], ["near_gain"]),
        ({"loss": "huber"}, ["gap_mean", "held_out.gap"], ["srank", "interference_cosine"]),
        ({"clip_rewards": False}, ["gain", "loss"], ["near_gain", "delta"]),
        ({"window": 15}, ["far_gain"], ["gain", "near_gain", "reach"]),
        ({"window": 5}, ["near_gain", "reach", "centred_reach"], ["unrelated_reach"]),
        ({"lasting_lag": 10}, ["lasting_gain"], ["gain"]),
        ({"objective": "reg"}, [], ["gain", "loss"]),
    ],
    ids=str,
)
def test_a_measure_is_compared_only_where_it_means_the_same(change, refused, judged):
    results = _study([{}, change], seeds=2)
    tested = {name: _judged(results, name)[0].tested for name in refused + judged}
    assert tested == {name: name in judged for name in tested}


def _diverge(results, lost, place=1):
    arm = results.studies["mine"][place]
    kept, gone = (tuple(run for run in arm.runs if lost(run) == way) for way in (False, True))
    results.studies["mine"][place] = replace(arm, runs=kept, diverged=gone)


@pytest.mark.parametrize(
    ("lost", "outcome"), [(1, "supported"), (2, "not tested"), (10, "not tested")]
)
def test_the_survivors_of_a_divergence_bear_no_verdict(lost, outcome):
    results = _study([{}, {"penalty": 0.001}], seeds=10)
    _diverge(results, lambda run: run.game == "Asterix" and run.seed < lost)
    verdict, by_game = _judged(results, "srank")
    assert verdict.outcome == outcome and "diverged" in verdict.note
    assert [alone.outcome for alone in by_game.values()] == ["not tested", "supported"]


def test_a_run_that_diverged_where_it_has_no_pair_does_not_count():
    results = _study([{}, {"penalty": 0.001, "games": ["MsPacman"]}])
    _diverge(results, lambda run: run.game == "Asterix", place=0)
    assert _judged(results, "srank")[0].outcome == "supported"


def test_runs_without_held_out_episodes_are_not_tested():
    results = _study([{}, {"penalty": 0.001}])
    for _, run in results.every_run():
        run.has = lambda name, run=run: name != "held_out" and type(run).has(run, name)
    verdict, _ = _judged(results, "srank")
    assert verdict.outcome == "not tested" and "Set `rollouts.held_out`" in verdict.note


@pytest.mark.parametrize(
    ("evaluations", "reason"),
    [
        ({"update": [1000], "score": [700.0]}, "`online.evaluate_untrained: true`"),
        ({"update": [0, 1000], "score": [700.0, 700.0]}, "have not learnt"),
    ],
)
def test_an_agent_that_only_beats_random_play_is_not_tested(evaluations, reason):
    results = synthetic.results(1, 3, studies=["control"])
    for _, run in results.every_run():
        run.made["evaluations"] = pl.DataFrame(evaluations)
    verdict, _ = judge(BY_ID["G17"], results)
    assert verdict.outcome == "not tested" and reason in verdict.note


@pytest.mark.parametrize(
    ("untrained", "trained", "passed"),
    [(5000, 0.1, True), (5000, 5000, False), (5000, 1.02, False), (0.3, 0.3, False)],
)
def test_where_rewards_never_vary_a_run_must_predict_its_targets(
    tmp_path, untrained, trained, passed
):
    rows = {"update": [0, 9], "error": [untrained, trained], "action_error": 1.0, "count": 2000}
    trace = pl.DataFrame(rows | {"foresight": np.nan, "bootstrapped": True}, strict=False)
    run = stored(tmp_path, {"held_out": trace}, 9)
    assert learning_test(run, Results("", {}, {}, {})).passed == passed


def test_games_with_their_own_settings_are_gated_each_by_itself():
    params = synthetic.parameters(4)
    params["sizes"][synthetic.SIZE]["per_game"] = {
        "Asterix": {"runs": {"loss": "huber", "lr": 0.01}}
    }
    results = synthetic.results(1, 0, studies=["evaluation"], params=params)
    assert len(results.parts) == 2
    for _, run in results.every_run():
        if run.game == "Asterix":
            run.record.results["updates"] = run.record.settings["updates"] = 950
    verdict, _ = judge(BY_ID["G5"], results)
    assert (verdict.outcome, verdict.games) == ("supported", ("Asterix", "MsPacman"))
    assert "length" not in verdict.note

    results = synthetic.results(1, 0, studies=["evaluation"], params=params)
    for _, run in results.every_run():
        run.learnt = run.game == "Asterix"
    verdict, _ = judge(BY_ID["G5"], results)
    assert (verdict.outcome, verdict.games) == ("supported", ("Asterix",))


def test_the_papers_claims_on_final_values_need_the_late_probes_too():
    results = synthetic.results(1, 5, studies=["rank"])
    claims = [BY_ID[id] for id in ("R1a", "R2a", "R4", "R5b", "R6")]
    assert {verdict.verdict for verdict in judge_all(claims, results)[0]} == {"supported"}
    for _, run in results.every_run():
        if run.source == "offline":
            probes = run.trace("features")
            run.made["features"] = pl.concat(
                [probes[:-1], probes[1].with_columns(update=pl.Series([875])), probes[-1]]
            ).with_columns(srank=pl.when(update=875).then(150).otherwise("srank"))
    for verdict in judge_all(claims, results)[0]:
        assert verdict.verdict == "inconclusive" and "other late probes" in verdict.note
