import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

from support import NO_PROBES, dataset, fitting, vectors
from tdlens.learning.models import evaluate
from tdlens.learning.targets import lambda_returns, monte_carlo, n_step


def _n_step(data, n, value):
    window, inside = data.neighbours(np.array([0]), np.arange(n))
    total, weight, ahead = n_step(data.reward[window], data.discount[window], inside)
    return (total + weight * value).item(), ahead.item()


@pytest.mark.parametrize(("terminated", "wanted"), [(False, 3.5), (True, 1.5)])
def test_a_time_limit_bootstraps_and_an_ending_does_not(terminated, wanted):
    data = vectors((2, 4), terminated=[terminated, True], rewards=[1] * 6, gamma=0.5)
    assert _n_step(data, 3, value=8) == (wanted, 2)
    assert lambda_returns(np.ones(2), np.array([99, 8]), terminated, 0.5, 1)[0] == wanted


def test_no_return_crosses_episodes():
    settings = {"gamma": 0.5, "clip_rewards": False}
    data = vectors((2, 1), rewards=[1, 1, 100], **settings)
    assert _n_step(data, 3, value=50)[0] == 1.5
    for objective in ("mc", "td_lambda"):
        loop = fitting(data, 1, objective=objective, **settings, **{"lambda": 1})
        assert loop.training.learner.objective.targets(np.array([0, 3])).tolist() == [1.5, 100]


def test_lambda_returns_by_hand():
    returns = lambda_returns(np.array([1, 2, 4]), np.array([10, 20, 999]), True, 1, 0.5)
    assert returns.tolist() == [13, 14, 4]


@pytest.mark.parametrize("terminated", [True, False])
@pytest.mark.parametrize("lam", [0, 0.3, 0.9, 1])
def test_lambda_returns_are_the_weighted_mean_of_n_step_returns(terminated, lam):
    rewards, values = np.random.default_rng(0).normal(size=(2, 9))
    ends = np.append(values[:-1], 0 if terminated else values[-1])

    def forward_view(t):
        steps = range(1, 10 - t)
        returns = [
            rewards[t : t + n] @ 0.9 ** np.arange(n) + 0.9**n * ends[t + n - 1] for n in steps
        ]
        return np.dot([(1 - lam * (n < 9 - t)) * lam ** (n - 1) for n in steps], returns)

    wanted = [forward_view(t) for t in range(9)]
    assert_allclose(lambda_returns(rewards, values, terminated, 0.9, lam), wanted)


def test_monte_carlo_leaves_out_steps_near_a_time_limit():
    assert_allclose(monte_carlo(np.ones(5), False, 0.5, 0.1), [1.9375, 1.875] + [np.nan] * 3)


@pytest.mark.parametrize("objective", ["reg", "td_star", "q_learning", "sarsa", "td_lambda"])
def test_each_objective_and_its_td_score_against_a_loop(objective):
    data = vectors((6, 5), terminated=[True, False], gamma=0.9)
    learner = fitting(data, 1, objective=objective, gamma=0.9).training.learner
    frozen = evaluate(learner.network, data.frames, data.stacks).numpy()
    for row in np.flatnonzero(data.usable):
        taken = data.action[row + 1] if row != 11 else data.expert_q[12].argmax()
        following = {
            "q_learning": frozen[row + 1].max(),
            "sarsa": frozen[row + 1, taken % frozen.shape[1]],
            "td_lambda": frozen[row + 1, 0],
        }.get(objective, data.expert_q[row + 1].max())
        td = data.reward[row] + (0 if row == 5 else 0.9 * following)
        own = data.expert_q[row, data.action[row]] if objective == "reg" else td
        scorings = learner.objective.scorings(np.array([row]))[:, 0]
        assert_allclose(scorings, [own, td, data.mc_return[row]], atol=1e-5)


@pytest.mark.parametrize("objective", ["q_learning", "sarsa", "td_lambda"])
def test_targets_change_after_updates_3_and_6_only(objective):
    loop = fitting(vectors(), 8, objective=objective, target_period=3, lr=0.01, **NO_PROBES)
    learner, changed = loop.training.learner, []
    for update in range(1, 9):
        before = learner.objective.targets(loop.rows)
        loop.training.step(*learner.batches(loop.draw(1)))
        if not np.allclose(before, learner.objective.targets(loop.rows), atol=1e-5):
            changed.append(update)
    assert changed == [3, 6]


def test_both_losses():
    outputs, columns = torch.tensor([[0.5], [-3.0]]), torch.zeros(2, dtype=torch.int64)
    for loss, wanted in (("squared", [0.25, 9]), ("squared_or_absolute", [0.25, 3])):
        objective = fitting(vectors(), 1, loss=loss).training.learner.objective
        assert objective.loss(outputs, columns, torch.zeros(2)).tolist() == wanted


def test_rewards_are_clipped_to_their_sign():
    assert vectors((3,), rewards=[200, 0, -0.5]).reward[:3].tolist() == [1, 0, -1]


def test_equal_states_get_equal_labels():
    store = np.tile(np.arange(200)[:, None], (2, 1))
    data = dataset((199, 199), store=store)
    labels = [
        fitting(
            data, 1, objective="random_labels", classes=4, seed=s
        ).training.learner.objective.labels
        for s in (0, 1)
    ]
    assert np.array_equal(labels[0][:200], labels[0][200:])
    assert np.bincount(labels[0][:200]).min() > 30
    assert (labels[0] == labels[1]).mean() < 0.4
