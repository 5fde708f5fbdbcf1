"""The hand-written backward pass and trial steps, against autograd on the same network."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from support import NO_PROBES, dataset, trained, vectors, weights
from tdlens.learning.fast import products
from tdlens.learning.fast.chain import Chain
from tdlens.learning.fast.networks import QNetwork

SHAPES = {"small": (225, 100), "grid": (1, 6 * 7 * 5), "mlp": (1, 6)}


def drawn(name, states):
    torch.manual_seed(0)
    network = QNetwork(name, 3, inputs=6, grid=(6, 7, 5))
    network.draw(0)
    for weight in network.parameters():  # Biases start at 0, which would hide their mistakes.
        weight.data += 0.01 * torch.randn_like(weight)
    return network, torch.rand(states, *SHAPES[name]) * (255 if name == "small" else 1)


@pytest.mark.parametrize("library", ["MKL", "oneDNN on Intel", "oneDNN on AMD"])
@pytest.mark.parametrize("name", SHAPES)
def test_outputs_and_gradients_are_autograds(name, library, monkeypatch):
    monkeypatch.setattr(products, "_NARROW", library == "MKL")
    monkeypatch.setattr(products, "_INTEL", "Intel" in library)
    network, states = drawn(name, 32)
    slopes, chain = torch.randn(32, 3), Chain(network)
    with torch.no_grad():
        passed = chain.forward(chain.windows(states))
        gradients = chain.gradients(passed, slopes)
    exact = copy.deepcopy(network).double()
    outputs = exact(states.double())
    wanted = torch.autograd.grad(outputs, list(exact.parameters()), slopes.double())
    assert_close(
        (passed[-1], *gradients), (outputs, *wanted), rtol=1e-4, atol=1e-4, check_dtype=False
    )


@pytest.mark.parametrize("name", SHAPES)
def test_trial_steps_equal_stepping_a_copy_on_each_sample(name):
    network, states = drawn(name, 12)
    network, states = network.double(), states.double()
    samples, others = states[:4], {0: states[4:7], 2: states[2:3], 3: states[5:12]}
    slopes, rates = torch.randn(4, 3).double(), torch.tensor([0.5, 1, 2, 0.1]).double()
    sizes = [0.05 * torch.rand_like(weight) for weight in network.parameters()]
    with torch.no_grad():
        chain = Chain(network)
        steps = chain.steps(chain.forward(chain.windows(samples)), slopes, sizes)
        tried = chain.tried(steps, others, rates)
    wanted, lengths = [], []
    for sample in range(4):
        trial = copy.deepcopy(network)
        trial(samples[[sample]]).backward(slopes[[sample]])
        moves = [weight.grad * size for weight, size in zip(trial.parameters(), sizes, strict=True)]
        lengths.append(sum(move.square().sum() for move in moves))
        for weight, move in zip(trial.parameters(), moves, strict=True):
            weight.data -= rates[sample] * move
        if sample in others:
            wanted.append(trial(others[sample]))
            assert not torch.allclose(wanted[-1], network(others[sample]), atol=1e-3)
    assert_close(tried, torch.cat(wanted))
    assert_close(sum(step.squared_lengths() for step in steps), torch.stack(lengths))


@pytest.mark.parametrize(
    "settings",
    [
        {"objective": "q_learning", "optimizer": "rmsprop"},
        {"objective": "reg", "loss": "huber", "optimizer": "momentum"},
        {"objective": "td_lambda", "lambda": 0.5, "loss": "squared_or_absolute"},
        {"objective": "random_labels", "optimizer": "adamw"},
    ],
    ids=lambda settings: settings["objective"],
)
@pytest.mark.parametrize("data", [vectors, dataset])
def test_a_run_by_hand_is_the_run_by_autograd(data, settings, monkeypatch):
    def run():
        return trained(data(), 12, **NO_PROBES | {"delta": True, "phases": 2} | settings)

    by_hand = run()
    monkeypatch.setattr(Chain, "suits", lambda network: False)
    plain = run()
    assert plain.learner._run == plain.learner._step
    assert by_hand.learner._run == by_hand.learner._step_by_hand
    assert_close(weights(by_hand.learner.network), weights(plain.learner.network))
    for name in ("loss", "delta_sums"):
        ours, theirs = (one.probes.traces()[name].to_numpy() for one in (by_hand, plain))
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-6)


def test_other_networks_are_left_to_autograd():
    assert not Chain.suits(QNetwork("nature", 3))
    assert not Chain.suits(QNetwork("small", 3, layer_norm=True))
    assert not Chain.suits(torch.nn.Linear(2, 2))
