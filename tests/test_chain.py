"""The hand-written backward pass and trial steps, against autograd on the same network."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from support import ALL_PROBES, dataset, fitting, trained, vectors, weights
from tdlens.learning.fast import products
from tdlens.learning.fast.networks import QNetwork
from tdlens.learning.slopes import _of_squares

PROBES = ALL_PROBES | {"interference_probes": 1, "capacity_probes": 1, "capacity_steps": 5}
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
    slopes, chain = torch.randn(32, 3), network.chain()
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
        chain = network.chain()
        factors = chain.factors(samples, lambda outputs: (outputs * slopes).sum(dim=1))
        tried = chain.tried(factors, sizes, rates, others)
    wanted, lengths, gradients = [], [], []
    for sample in range(4):
        trial = copy.deepcopy(network)
        trial(samples[[sample]]).backward(slopes[[sample]])
        gradients.append(torch.cat([weight.grad.flatten() for weight in trial.parameters()]))
        moves = [weight.grad * size for weight, size in zip(trial.parameters(), sizes, strict=True)]
        lengths.append(sum(move.square().sum() for move in moves))
        for weight, move in zip(trial.parameters(), moves, strict=True):
            weight.data -= rates[sample] * move
        if sample in others:
            wanted.append(trial(others[sample]))
            assert not torch.allclose(wanted[-1], network(others[sample]), atol=1e-3)
    assert_close(tried, torch.cat(wanted))
    layers = zip(factors, sizes[::2], sizes[1::2], strict=True)
    assert_close(sum(layer.squared_lengths(*own) for layer, *own in layers), torch.stack(lengths))
    gradients = torch.stack(gradients)
    assert_close(sum(layer.gram() for layer in factors), gradients @ gradients.T)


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
        return trained(data(), 12, **PROBES | settings)

    by_hand = run()
    monkeypatch.setattr(QNetwork, "chain", lambda network: None)
    plain = run()
    assert plain.learner._run == plain.learner._step
    assert by_hand.learner._run == by_hand.learner._step_by_hand
    assert_close(weights(by_hand.learner.network), weights(plain.learner.network))
    ours, theirs = (one.probes.traces() for one in (by_hand, plain))
    assert "single" in ours["gain"]["estimator"]
    for name, column in [
        ("loss", "loss"),
        ("delta_sums", "delta_abs"),
        ("gain", "gain"),
        ("interference", "product"),
        ("cosine_by_offset", "cosine"),
        ("capacity", "error"),
    ]:
        wanted = theirs[name][column].to_numpy()
        np.testing.assert_allclose(ours[name][column], wanted, atol=2e-3 * np.abs(wanted).max())


@pytest.mark.parametrize(
    ("settings", "shortcut"),
    [({}, True), ({"loss": "huber"}, False), ({"objective": "random_labels"}, False)],
)
def test_only_a_squared_error_takes_the_shortcut(settings, shortcut):
    learner = fitting(vectors(), 1, **settings).training.learner
    assert (learner._slopes is _of_squares) == shortcut


def test_other_networks_are_left_to_autograd():
    assert QNetwork("nature", 3).chain() is None
    assert QNetwork("small", 3, layer_norm=True).chain() is None
    frozen = QNetwork("small", 3)
    frozen.head.bias.requires_grad_(False)
    assert frozen.chain() is None
