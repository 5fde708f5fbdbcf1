"""What the benchmark counts. Its speeds are not tested."""

from pathlib import Path

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import plain
from tdlens.bench import minatar, ours, suite
from tdlens.errors import UserError
from tdlens.learning.fast.networks import QNetwork
from tdlens.params import load_params
from tdlens.params.games import recording_of
from tdlens.params.studies import expand


def test_useful_flops_are_those_of_the_textbook_network():
    twin = plain.twin("nature", QNetwork("nature", ours.ACTIONS))
    with FlopCounterMode(display=False) as counter:
        twin(torch.zeros(ours.BATCH, 4, 84, 84)).sum().backward()
    assert counter.get_total_flops() == ours.update_flops()


def test_a_ratio_is_the_median_of_the_rounds_ratios():
    outcome = suite.Outcome("update", [(10, 5), (30, 10), (8, 1)])
    assert outcome.ratio == 3
    assert "3.00× [2.00, 8.00]" in str(outcome)


def test_a_misspelt_case_is_named():
    with pytest.raises(UserError, match="Did you mean `probed`"):
        next(suite.compare(["probe"], 1))


def test_the_probed_minatar_cases_are_runs_of_minatar_short(monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1])
    size = "minatar_short"
    params = load_params(size=size)
    offline, online = (expand(params, size, study)[0] for study in ("evaluation", "control"))
    assert minatar.offline_run(probed=True).plain() == offline.settings.plain()
    assert minatar.online_run(probed=True).plain() == online.settings.plain()
    assert recording_of(params, size, offline.game).steps == minatar.DATASET_STEPS


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in suite.CASES if name.startswith("minatar")])
def test_both_sides_of_a_minatar_case_train(name):
    case = suite.CASES[name]
    for side in (case.ours, case.other):
        assert side(torch.device("cpu"))() > 0
