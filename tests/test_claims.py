import re
from dataclasses import replace

import numpy as np
import pytest

import synthetic
from tdlens.analysis.claims import CLAIMS
from tdlens.analysis.judge import judge, judge_by_game
from tdlens.analysis.tables import claims_by_game_csv
from tdlens.figures.catalogue import catalogue
from tdlens.figures.sheet import work_out

BY_ID = {claim.id: claim for claim in CLAIMS}


def _not(verdict, results):
    return {claim.id for claim in CLAIMS if judge(claim, results).verdict != verdict}


def test_every_claim_of_the_study_has_a_row():
    wanted = {f"{s}{n}" for s, last in (("G", 22), ("R", 7), ("X", 2)) for n in range(1, last + 1)}
    assert {re.match(r"[GRX]\d+", claim.id)[0] for claim in CLAIMS} == wanted
    assert len(BY_ID) == len(CLAIMS)


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_planted_effects_are_supported(seeds):
    assert _not("supported", synthetic.results(1, seeds)) == set()


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_reversed_effects_are_contradicted(seeds):
    # G8a fails only if errors are near 0, which leaves no room for N to matter.
    assert _not("contradicted", synthetic.results(-1, seeds)) == {"G8c"}


def test_errors_that_depend_on_n_contradict_g8c():
    results = synthetic.results(1, 3, studies=["memorisation"])
    for arm in results.arms("memorisation", classes=50):
        for run in arm.runs:
            run.truth = 2
    assert judge(BY_ID["G8c"], results).verdict == "contradicted"


def test_a_classifier_near_chance_decides_nothing():
    results = synthetic.results(2, 3, studies=["memorisation"])
    assert "N = 2 the error is still near chance" in judge(BY_ID["G8a"], results).note


@pytest.mark.parametrize("name", ["fig02_evaluation_gain", "gain_factors"])
def test_an_arm_on_one_game_does_not_narrow_a_pooled_figure(name):
    results = synthetic.results(1, 3, studies=["evaluation"])
    (figure,) = (figure for figure in catalogue(results) if figure.name == name)
    assert set(work_out(figure, results).table.filter(game="all")["runs"]) == {6}


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_no_effect_seldom_gets_a_verdict(seeds):
    on_edge = [c for c in CLAIMS if 0 in (c.region.low, c.region.high) or c.id in ("G8a", "X1")]
    trials = [synthetic.results(0, seeds, trial) for trial in range(12 // seeds)]
    verdicts = [judge(claim, results) for results in trials for claim in on_edge]
    assert all(verdict.seeds == seeds for verdict in verdicts)
    assert np.mean([verdict.verdict != "inconclusive" for verdict in verdicts]) < 0.12


def test_a_switched_off_study_says_so():
    verdict = judge(BY_ID["G4"], synthetic.results(1, 3, studies=["evaluation"]))
    assert verdict.verdict == "inconclusive"
    assert "`supervised` is switched off" in verdict.note


def test_scores_are_not_compared_before_agents_beat_random_play():
    verdict = judge(BY_ID["G17"], synthetic.results(1, 3, studies=["control"], random_score=5e3))
    assert verdict.verdict == "inconclusive"
    assert "random play" in verdict.note


def test_x1_leaves_out_the_game_that_suggested_it():
    assert (
        judge(BY_ID["X1"], synthetic.results(1, 3, studies=["supervised", "evaluation"])).games == 1
    )


def test_a_diverged_run_is_counted_in_the_note():
    results = synthetic.results(1, 4, studies=["td_lambda"])
    first = results.studies["td_lambda"][0]
    results.studies["td_lambda"][0] = replace(first, runs=first.runs[1:], diverged=first.runs[:1])
    verdict = judge(BY_ID["G12c"], results)
    assert (verdict.verdict, verdict.seeds) == ("supported", 3)
    assert "1 diverged" in verdict.note


def test_games_that_disagree_get_their_own_verdicts():
    results = synthetic.results(1, 4, studies=["evaluation"])
    for _, run in results.every_run():
        run.truth = 1 if run.game == "MsPacman" else -1
    first = results.studies["evaluation"][0]
    results.studies["evaluation"][0] = replace(first, runs=first.runs[1:], diverged=first.runs[:1])
    table = claims_by_game_csv(judge_by_game(BY_ID[id], results) for id in ("G21", "G22a", "G4"))
    # G22a has runs on one game only, and G4 has none.
    assert table.select("id", "game", "verdict", "seeds").rows() == [
        ("G21", "Asterix", "contradicted", 4),
        ("G21", "MsPacman", "supported", 3),
    ]
    assert table["effect"].to_list() == pytest.approx([-0.2, 0.2], abs=0.01)
    assert table["note"].to_list() == [None, "Leaves out 1 diverged runs and their pairs."]
