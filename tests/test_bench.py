"""What the benchmark counts. Its speeds are not tested."""

import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

import plain
from tdlens.bench import ours, suite
from tdlens.errors import UserError
from tdlens.learning.fast.networks import QNetwork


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
