import copy
import math
import re

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import plain
from project import ROOT
from support import NO_PROBES, dataset, fitting, traces, trained, vectors, weights
from tdlens.learning.fast import products
from tdlens.learning.fast.cuts import CUTS, state_input
from tdlens.learning.fast.device import chosen, masked_choice
from tdlens.learning.fast.networks import QNetwork
from tdlens.learning.fast.optimizers import fused
from tdlens.learning.fast.products import dense, plain_dense
from tdlens.learning.models import evaluate
from tdlens.learning.networks import textbook
from tdlens.learning.optimizers import TorchOptimizer, definition
from tdlens.learning.penalty import singular_value_gap
from tdlens.learning.settings import OPTIMIZERS, Learning

NETWORKS = ["paper", "nature", "small"]


@pytest.mark.parametrize("name", NETWORKS)
def test_each_network_is_its_textbook_twin(name):
    network = QNetwork(name, 5)
    network.draw(0)
    for layer in network.layers:
        torch.nn.init.normal_(layer.bias, std=0.1)
    stack = np.random.default_rng(0).integers(256, size=(4, 84, 84), dtype=np.uint8)
    ours = network(state_input(CUTS[name], stack, torch.device("cpu")))
    assert_close(ours, plain.twin(name, network)(plain.pixels(name, stack[None])))


@pytest.mark.parametrize(
    ("name", "convolutions", "hidden"),
    [
        ("paper", [(32, 8, 4, 4), (64, 4, 2, 2), (64, 3, 1, 1)], (512, 9216)),
        ("nature", [(32, 8, 4, 0), (64, 4, 2, 0), (64, 3, 1, 0)], (512, 3136)),
        ("small", [(32, 5, 5, 0), (64, 5, 5, 0)], (256, 576)),
    ],
)
def test_the_textbook_networks_are_the_papers(name, convolutions, hidden):
    network = textbook((4, 84, 84), 5, name)
    found = [(c.out_channels, c.kernel_size[0], c.stride[0], c.padding[0]) for c in network[:-4:2]]
    assert (found, network[-3].weight.shape) == (convolutions, hidden)
    assert {layer.negative_slope for layer in (*network[1:-4:2], network[-2])} == {0.01}


def test_the_mlp_with_layer_norm_is_its_textbook_twin():
    (network := QNetwork("mlp", 3, layer_norm=True, inputs=6)).draw(0)
    states = torch.randn(4, 6)
    assert_close(network(states[:, None]), plain.twin("mlp", network)(states))


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_fused_optimiser_and_its_step_sizes_are_torchs(name):
    make, ends = definition(Learning(optimizer=name, lr=0.01, weight_decay=0.1)), []
    for build in (fused, TorchOptimizer):
        weight = torch.linspace(-1, 1, 12, requires_grad=True)
        optimizer = build([weight], make)
        for step in range(9):
            if step == 4:
                optimizer.reset()
            optimizer.step((weight * step).sin().sum())
        ends.append((weight.detach(), optimizer.step_sizes()))
    assert_close(*ends)


def test_private_torch_calls_live_in_one_folder():
    private = re.compile(r"torch\.(_[a-zA-Z]|ops\.)")
    source = ROOT / "stages/tdlens"
    users = {path.parent for path in source.rglob("*.py") if private.search(path.read_text())}
    assert users == {source / "learning/fast"}


@pytest.mark.parametrize("name", NETWORKS)
def test_weights_start_as_glorot_uniform(name):
    network = QNetwork(name, 5)
    network.draw(0)
    for layer in plain.twin(name, network):
        if hasattr(layer, "weight"):
            bound = math.sqrt(6 / sum(torch.nn.init._calculate_fan_in_and_fan_out(layer.weight)))
            assert 0.98 * bound < layer.weight.abs().max() <= bound
            assert not layer.bias.any()


@pytest.mark.parametrize(
    ("name", "optimizer"),
    [("small", way) for way in ("adam", "rmsprop", "sgd", "momentum")]
    + [("nature", "momentum"), ("paper", "momentum")],
)
def test_q_learning_follows_a_plain_loop(name, optimizer):
    data, lr = dataset(network=name), 1e-5 if optimizer in ("adam", "rmsprop") else 1e-3
    # With some frames, a unit lies within rounding of its kink, and the two slopes differ.
    frames = np.random.default_rng(6).integers(256, size=(53, 84, 84), dtype=np.uint8)
    frames[-1] = 0
    data.frames.store[:] = torch.from_numpy(CUTS[name](frames))
    settings = {"network": name, "optimizer": optimizer, "lr": lr, "weight_decay": 0.01}
    loop = fitting(data, 7, target_period=3, **settings, **NO_PROBES)
    learner, states = loop.training.learner, plain.pixels(name, frames[data.stacks])
    online = plain.twin(name, learner.network)
    start, frozen = online(states).detach(), copy.deepcopy(online)
    stepper = plain.optimizer(optimizer, online.parameters(), lr, 0.01)
    for update, rows in enumerate(loop.draw(7), start=1):
        loop.training.step(*learner.batches(rows[None]))
        later = frozen(states[rows + 1]).max(dim=1).values.detach().numpy()
        targets = torch.from_numpy(data.reward[rows] + data.discount[rows] * later).float()
        stepper.zero_grad()
        (online(states[rows])[range(8), data.action[rows]] - targets).square().mean().backward()
        stepper.step()
        if update % 3 == 0:
            frozen = copy.deepcopy(online)
    moved = online(states).detach() - start
    ours = evaluate(learner.network, data.frames, data.stacks) - start
    assert moved.abs().mean() > 1e-3
    assert_close(ours, moved, rtol=0, atol=2e-3 * float(moved.abs().max()))


@pytest.mark.parametrize(
    "matrix",
    [torch.zeros(4, 6), torch.eye(5), torch.ones(6, 3), torch.diag(torch.tensor([2.0, 2, 0, 0]))],
)
def test_the_penalty_has_a_finite_gradient_where_singular_values_tie(matrix):
    matrix = matrix.clone().requires_grad_()
    (gap := singular_value_gap(matrix)).backward()
    values = torch.linalg.svdvals(matrix.detach())
    assert_close(gap.detach(), values[0] ** 2 - values[-1] ** 2)
    assert matrix.grad.isfinite().all()


@pytest.mark.parametrize("shape", [(4, 7), (7, 4)])
def test_the_penalty_has_the_gradient_of_the_svd(shape):
    matrix = torch.randn(shape, generator=torch.manual_seed(0), requires_grad=True)
    values = torch.linalg.svdvals(matrix)
    (wanted,) = torch.autograd.grad(values[0] ** 2 - values[-1] ** 2, matrix)
    assert_close(torch.autograd.grad(singular_value_gap(matrix), matrix)[0], wanted)


def test_the_penalty_narrows_the_spectrum():
    data = vectors()
    networks = (
        trained(data, 60, penalty=p, lr=0.01, **NO_PROBES).learner.network for p in (0, 0.1)
    )
    without, penalised = (
        singular_value_gap(evaluate(n.features, data.frames, data.stacks)) for n in networks
    )
    assert penalised < without / 10


def test_a_reset_draws_new_weights_and_keeps_the_target():
    loop = fitting(vectors(), 10, target_period=4, reset_period=4, **NO_PROBES)
    learner = loop.training.learner
    first = weights(learner.network)
    loop.advance()
    assert (weights(learner.network) - first).abs().mean() > 0.1
    assert 0 < (weights(learner.objective.frozen.network) - first).abs().max() < 1e-3
    assert not learner.network.head.bias.any()
    fresh = weights(learner.network)
    loop.training.step(*learner.batches(loop.draw(1)))
    # Only a newborn Adam moves every weight by exactly the rate.
    assert (weights(learner.network) - fresh).abs().median() == pytest.approx(1e-4, rel=0.01)


def test_evaluated_outputs_share_no_memory_with_the_weights():
    values = torch.zeros(3)
    before = evaluate(lambda x: values.expand(len(x), -1), vectors(), np.arange(4))
    values += 1
    assert before.tolist() == [[0, 0, 0]] * 4


def test_layer_norm_comes_before_the_activation():
    data = vectors()
    network = fitting(data, 1, layer_norm=True).training.learner.network
    features = evaluate(network.features, data.frames, data.stacks)
    before = torch.where(features > 0, features, features / 0.01)
    assert_close(before.var(dim=1, correction=0), torch.ones(len(before)), rtol=0, atol=0.01)


def test_a_diverged_run_stops_and_says_when():
    training = trained(vectors(), 1000, optimizer="sgd", lr=10.0, feature_probes=4, gain_period=5)
    assert training.loss.diverged_at < 20
    assert training.learner.updates <= 100
    assert traces(training)["loss"]["count"].sum() == training.loss.diverged_at - 1


@pytest.mark.parametrize(("rows", "leak"), [(32, 1), (33, 0.01), (800, 0.0), (2, 0.01), (1, 0.01)])
def test_the_fast_dense_layer_and_its_gradients_equal_the_plain_ones(rows, leak, monkeypatch):
    if not products._AVAILABLE:
        pytest.skip("this PyTorch has no oneDNN, so there is no fast dense layer")
    monkeypatch.setattr(products, "_INTEL", False)
    monkeypatch.setattr(products, "_NARROW", False)
    monkeypatch.setattr(products, "_LEAST", 0)
    torch.manual_seed(0)
    leaves = [torch.randn(shape, requires_grad=True) for shape in ((rows, 576), (256, 576), (256,))]
    outer = torch.randn(rows, 256)
    ours, theirs = (
        (y := layer(*leaves, leak), *torch.autograd.grad(y, leaves, outer))
        for layer in (dense, plain_dense)
    )
    # A single row is left to the plain path.
    assert (ours[0].grad_fn.name() == "_DenseBackward") == (rows > 1)
    assert_close(ours, theirs, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("shape", [(5, 3), (5, 3, 4)])
def test_a_gpus_way_to_pick_actions_equals_indexing(shape):
    outputs, columns = torch.randn(shape), torch.tensor([2, 0, 1, 1, 2])
    for pick in (chosen, masked_choice):
        assert torch.equal(pick(outputs, columns), outputs[range(5), columns])
