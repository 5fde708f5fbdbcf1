"""A plug-in network is measured whole, as a Lens measures it, or not at all."""

import json

import pytest
import torch
from torch.testing import assert_close

import tdlens
from loops import walk
from project import read_params
from support import NO_PROBES, fitting, traces, trained, vectors, weights
from tdlens.learning.learner import network_for
from tdlens.learning.penalty import singular_value_gap
from tdlens.learning.settings import Learning
from tdlens.params import PATH, load_params
from tdlens.project.trial import try_out

pytestmark = pytest.mark.usefixtures("plugged")
RANK = NO_PROBES | {"feature_probes": 1}


def _trained(name, **settings):
    return trained(vectors(), 2, network=f"plugins.shapes:{name}", **RANK | settings)


def _network(name, inputs=6):
    return network_for(Learning(network=f"plugins.shapes:{name}"), (inputs,), 2)


def _check(name, **block):
    block |= {"source": "gridworld", "network": f"plugins.shapes:{name}"}
    size = {"games": ["Pong"], "seeds": [0], "runs": {}, "studies": {"s": [block]}}
    own = {"size": "mine", "studies": ["s"], "sizes": {"mine": size}}
    PATH.write_text(json.dumps(read_params() | own))
    return try_out(load_params())


@pytest.mark.parametrize("way", ["bend='function'", "value_last=True"])
def test_one_function_written_two_ways_has_one_rank(way):
    plain, other = (traces(_trained(name)) for name in ("Streams", f"Streams({way})"))
    assert other["features"]["dormant"].to_list() == [4 / 18] * 2
    assert len(other["spectrum"].filter(matrix="features", update=0)) == 4 + 6
    assert other["features"].to_numpy() == pytest.approx(plain["features"].to_numpy(), rel=1e-4)


@pytest.mark.parametrize(("name", "dormant"), [("Streams", 4 / 18), ("Residual", 6 / 12)])
def test_the_pipeline_and_a_lens_see_the_same_features_and_units(name, dormant):
    assert traces(_trained(name))["features"]["dormant"].to_list() == [dormant] * 2
    network, data = _network(name, inputs=4), walk()
    found = tdlens.snapshot(network.model, data, torch.optim.SGD(network.parameters()), trials=1)
    assert found["features"]["dormant"].to_list() == [dormant]
    spectrum = found["spectrum"].filter(matrix="features")["value"].to_numpy()
    ours = torch.linalg.svdvals(network.features(data.states).detach())
    assert spectrum == pytest.approx(ours.numpy(), abs=1e-3)


def test_two_dead_streams_are_still_two():
    network = _network("Streams")
    network.model.advantage = torch.nn.Sequential(
        torch.nn.Linear(8, 4), torch.nn.ReLU(), torch.nn.Linear(4, 2)
    )
    network.model.value[0].bias.data[:] = network.model.advantage[0].bias.data[:] = -100
    assert network.features(torch.rand(5, 6)).equal(torch.zeros(5, 8))


def test_the_penalty_acts_on_both_streams():
    settings = {"optimizer": "sgd", "lr": 1e-3, "weight_decay": 0, "penalty": 0.1} | NO_PROBES
    loop = fitting(vectors(), 1, network="plugins.shapes:Streams", **settings)
    learner, model = loop.training.learner, loop.training.learner.network.model
    (batch,) = learner.batches(loop.draw(1))
    x, before = learner.data.inputs(batch.rows).flatten(1), weights(model)
    below = model.first(x).relu()
    features = torch.hstack([model.value[:2](below), model.advantage[:2](below)])
    loss = learner.objective.loss(model(x), batch.columns, batch.targets).mean()
    pulls = torch.autograd.grad(loss + 0.1 * singular_value_gap(features), [*model.parameters()])
    learner.update(batch)
    assert_close(weights(model), before - 1e-3 * torch.cat([pull.flatten() for pull in pulls]))


def test_units_that_are_not_known_give_no_dormant_share():
    name = "Streams(bend='unknown')"
    assert traces(_trained(name))["features"]["dormant"].to_list() == [None] * 2
    assert ["has no dormant share" in warning for warning in _check(name)] == [True]
    assert _check("Streams(bend='function')") == []


def test_without_a_linear_head_rank_is_refused():
    with pytest.raises(tdlens.UserError, match=r"ends in `conv1d`.*`feature_probes`"):
        _check("convolution_last")
    assert _check("convolution_last", feature_probes=0) == []


@pytest.mark.parametrize(
    ("flaw", "words"),
    [
        ("dropout", "other outputs each time"),
        ("numpy", "other outputs each time"),
        ("running mean", "other outputs each time"),
        ("batch mean", "beside other states"),
        ("kept noise", "keeps the noise"),
    ],
)
def test_outputs_that_move_while_the_weights_stay_are_refused(flaw, words):
    for attempt in (_check, _trained):
        with pytest.raises(tdlens.UserError, match=words):
            attempt(f"Shaky(flaw='{flaw}')")


@pytest.mark.parametrize("name", ["careful", "Shaky(flaw=None)"])
def test_noise_in_training_alone_is_accepted(name):
    assert _check(name) == []
