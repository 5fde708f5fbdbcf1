"""Interference, policy churn and capacity, on cases whose answers are known."""

import copy
import itertools

import numpy as np
import pytest
import torch
from torch import nn

import tdlens
from loops import UNREMARKED, Loop, descend, mlp, td_losses, walk
from support import NO_PROBES, dataset, fitting, traces, trained, vectors, weights
from tdlens.learning.gradients import checked_gram, pair_means, plain_means
from tdlens.learning.models import evaluate

pytestmark = UNREMARKED
ALL = {"interference_probes": 2, "interference_samples": 5, "churn_period": 2}
ALL |= {"capacity_probes": 2, "capacity_steps": 3, "fixed_states": 8}
STILL = {"gain_period": 0, "churn_period": 0, "feature_probes": 0}


@pytest.mark.parametrize("means", [plain_means, pair_means])
def test_interference_of_a_linear_model_by_hand(means):
    """Each gradient is its input. Of the six products only two are not 0: 3 and 8."""
    inputs = torch.tensor([[1.0, 0], [0, 2], [3, 4], [0, 0]])
    found = means(nn.Linear(2, 1, bias=False), inputs, lambda outputs: outputs[:, 0])
    assert found == pytest.approx((11 / 6, (0 + 0.6 + 0.8) / 3))


class Outside(nn.Module):
    """It uses a layer's weight again, outside the layer."""

    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 2)

    def forward(self, x):
        return self.layer(x) + x.square() @ self.layer.weight.T


def _convolutional():
    layers = nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 3, 2), nn.ReLU(), nn.Flatten(), nn.LayerNorm(9)
    return nn.Sequential(*layers, nn.Linear(9, 2))


@pytest.mark.parametrize("make", [mlp, _convolutional, Outside])
def test_interference_is_the_mean_over_pairs_of_gradients(make):
    data, model, rows = walk(), make(), range(7)
    assert (checked_gram(model, data.states[:7], lambda y: y[:, 0]) is None) == (make is Outside)
    options = STILL | {"gamma": 0.5, "written": 7}
    found = tdlens.snapshot(model, data, **options)["interference"]
    predictions = model(data.states[:7])[rows, data.actions[:7]]
    for of, values in (("loss", td_losses(model, model, data, rows)), ("prediction", predictions)):
        each = (torch.autograd.grad(v, [*model.parameters()], retain_graph=True) for v in values)
        pairs = list(itertools.combinations(map(nn.utils.parameters_to_vector, each), 2))
        product = np.mean([a @ b for a, b in pairs])
        cosine = np.mean([a @ b / a.norm() / b.norm() for a, b in pairs])
        row = found.filter(of=of).select("product", "cosine", "count").row(0)
        assert row == pytest.approx((product, cosine, 21), rel=1e-3)


def test_churn_by_hand(tmp_path):
    """Action 1 is worth the state, 0 to 9. Action 0's worth goes from 2.5 to 5.5."""
    states = torch.arange(11.0)[:, None]
    zeros, model = torch.zeros(10), nn.Linear(1, 2)
    model.weight.data, model.bias.data = torch.tensor([[0.0], [1]]), torch.tensor([2.5, 0])
    data = tdlens.Episodes(states[:-1], zeros, zeros, states[1:], zeros)
    loop = Loop(tmp_path, model, torch.optim.SGD(model.parameters(), 1.0), data, churn_period=1)
    for push in (3, 0):
        with loop.block([0]):
            descend(loop.optimizer, -push * model.bias[0])
    assert loop.lens.traces()["churn"].rows() == [(1, 0.3, 10), (2, 0.0, 10)]


def test_the_pipelines_churn_counts_greedy_actions_that_change():
    data = vectors()
    loop, wanted = fitting(data, 6, **NO_PROBES, lr=0.03, churn_period=1), []
    learner, rows = loop.training.learner, np.flatnonzero(data.usable)
    for minibatch in loop.draw(6):
        before = evaluate(learner.network, data, rows).argmax(dim=1)
        loop.training.step(*learner.batches(minibatch[None]))
        changed = evaluate(learner.network, data, rows).argmax(dim=1) != before
        wanted.append(changed.sum().item() / 50)
    assert traces(loop.training)["churn"]["churn"].to_list() == wanted and any(wanted)


def _capacity(model, steps):
    options = STILL | {"interference_probes": 0, "capacity_probes": 1, "capacity_steps": steps}
    return tdlens.snapshot(model, walk(), **options).scalars()["tdlens/capacity_error"]


def test_a_dead_network_has_the_capacity_of_a_constant_however_large_its_values():
    torch.manual_seed(0)
    alive = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 2))
    dead = copy.deepcopy(alive)
    dead[0].bias.data[:], dead[2].bias.data[:] = -100, 50
    assert _capacity(dead, 150) == pytest.approx(1, abs=1e-3)
    assert _capacity(alive, 150) < 0.3


def test_capacity_needs_layers_that_can_be_drawn_afresh():
    model = nn.Linear(4, 2)
    model.reset_parameters = lambda: None
    found = tdlens.snapshot(model, walk(), capacity_probes=1, trials=1)
    assert "reset_parameters" in found.left_out["capacity"] and "capacity" not in found


@pytest.mark.parametrize("data", [vectors, dataset])
def test_the_pipeline_trains_bit_identically_with_them(data):
    bare, probed = (trained(data(), 6, **NO_PROBES | probes) for probes in ({}, ALL))
    assert torch.equal(weights(bare.learner.network), weights(probed.learner.network))
    found = traces(probed)
    assert found["capacity"]["update"].to_list() == [0, 3, 6]
    assert (len(found["interference"]), len(found["churn"])) == (4, 3)
