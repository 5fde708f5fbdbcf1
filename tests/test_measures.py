"""The equations of `measures/`, on numbers that were worked out by hand."""

import numpy as np
import pytest
import torch

from tdlens.measures import delta, gain, interference, rank
from tdlens.measures.churn import churn
from tdlens.measures.foresight import foresight

ERRORS = np.array([[1.0, 2, -3], [4, -1, 2]])
"""Two samples, at the offsets −1, 0 and 1."""
either = pytest.mark.parametrize("array", [np.array, torch.tensor])


def test_gain_is_positive_where_the_loss_fell():
    assert gain.gain(np.array([4.0, 1]), np.array([1.0, 3])).tolist() == [3, -2]


def test_the_error_product_pairs_each_neighbour_with_its_own_sample():
    assert gain.error_product(ERRORS, 1).tolist() == [[2, 4, -6], [-4, 1, -2]]


def test_movement_is_positive_in_the_direction_of_the_samples_target():
    before, after = np.ones((2, 3)), np.array([[0.5, 0, 2], [1.25, 3, 1]])
    assert gain.movement(ERRORS, 1, before, after).tolist() == [[0.5, 1, -1], [0.25, 2, 0]]


def test_a_small_steps_gain_is_twice_the_error_times_the_movement():
    after = ERRORS + 1e-6 * np.array([[1, -2, 3], [1, 1, -1]])
    signed = ERRORS * np.sign(ERRORS[:, [1]]) * gain.movement(ERRORS, 1, ERRORS, after)
    assert gain.gain(ERRORS**2, after**2) == pytest.approx(2 * signed, rel=1e-5)


def test_reach_is_movement_over_the_samples_own():
    assert gain.reach(np.array([1.0, 4, -2]), 4).tolist() == [0.25, 1, -0.5]
    assert np.isnan(gain.reach(np.array([1.0, 0]), 0)).all()


def test_centred_reach_takes_off_a_shared_shift():
    assert gain.centred_reach(0.75, 0.5) == 0.5
    assert gain.centred_reach(0.3, 0.3) == 0
    assert np.isnan(gain.centred_reach(1, 1))


def test_the_baselines_draws_share_one_sum():
    values, counted = np.array([[1, 2, 4], [8, 16, 32]]), np.array([[[1, 1, 1], [0, 1, 1]]], bool)
    assert gain.sums_by_offset(values, counted, 1).tolist() == [[1, 54]]


@either
def test_delta_and_its_moments(array):
    now = array([3.0, 1.0])
    deltas = delta.delta(now, array([1.0, 2.0]))
    assert deltas.tolist() == [2, -1]
    sums = dict(zip(delta.MOMENTS, map(float, delta.moments(deltas, now)), strict=True))
    assert [sums[f"delta{end}"] for end in ("", "_abs", "_squared", "_cubed")] == [1, 3, 5, 7]
    assert (sums["prediction"], sums["prediction_squared"]) == (4, 10)


def test_the_spread_leaves_out_the_drift_between_phases():
    # The predictions are 1 and 3 in one phase, and 11 and 13 in the next.
    assert delta.spread(np.array([4.0, 24]), np.array([10.0, 290]), np.array([2, 2])) == 1


@either
def test_churn_counts_changed_greedy_actions(array):
    assert (
        churn(array([[1, 0], [1, 0], [0, 1], [0, 1]]), array([[9, 0], [1, 2], [0, 5], [0, 1]]))
        == 0.25
    )


@either
def test_interference_leaves_a_zero_gradient_out_of_the_cosine_alone(array):
    gradients = array([[3.0, 4.0], [2.0, 0.0], [0.0, 0.0]])
    assert interference.mean_product(gradients @ gradients.T) == 2
    assert interference.mean_cosine(gradients @ gradients.T) == pytest.approx(0.6)


def test_ranks_of_a_small_spectrum():
    values = np.array([6.0, 3, 0.95, 0.05])
    assert (rank.srank(values), rank.srank(values, 0.1)) == (3, 2)
    assert rank.lyle_rank(values, 100) == 3
    assert rank.entropy_rank(np.array([2.0, 1, 1])) == pytest.approx(2**1.5)
    assert rank.centred_srank(np.array([1e-15, 1e-16]), 6) == 0


def test_dormancy_and_dr3():
    assert rank.dormant(np.array([0, 0.02, 0.03, 3.95])).tolist() == [True, True, False, False]
    assert rank.dr3(np.array([[1, 2], [0, 1]]), np.array([[3, 1], [5, 2]])) == 3.5


def test_foresight_leaves_out_a_step_without_a_next_action():
    # The values have mean 0, and drop by 0, 1 and 0. The time limit cut the last step.
    values, rewards = np.array([0.5, 0.5, -0.5, -0.5]), np.array([0, 1, 0, 9])
    found = foresight(values, np.zeros(4, int), rewards, np.ones(4), np.array([1, 2, 3, -1]))
    assert found == pytest.approx(1)
