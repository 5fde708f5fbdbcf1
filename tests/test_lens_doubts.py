"""Mistakes that show late, rarely or through noise, and trouble that must not stop training."""

import copy
import gc
import pickle

import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

import tdlens
from loops import GAMMA, STEPS, UNREMARKED, Loop, descend, mlp, own_gain, td_losses, walk

pytestmark = UNREMARKED
SELDOM = {"gain_period": 10**6, "updates": 10**6}


def _train_on(loop, rows, data):
    """The loop's loss reads `data`, whatever its Lens was given."""
    for row in rows:
        with loop.block([row]):
            descend(loop.optimizer, td_losses(loop.model, loop.frozen, data, [row]).mean())


def test_the_first_minibatch_with_a_larger_reward_is_checked_between_probes(tmp_path):
    data = walk()
    data.rewards.clamp_(-0.5, 0.5)[7] = 3
    arrays = data.states, data.actions, data.rewards.clamp(-1, 1), data.next_states
    loop, clipped = (
        Loop(tmp_path, mlp(), data=data, **SELDOM),
        tdlens.Episodes(*arrays, data.terminated),
    )
    _train_on(loop, range(7), clipped)
    assert not loop.lens.left_out
    _train_on(loop, [7], clipped)
    assert "update 8" in loop.lens.left_out["gain"]


def test_endings_are_checked_again_once_their_values_may_have_grown(tmp_path):
    data, frozen = walk(), mlp().requires_grad_(False)
    frozen[2].weight[:] = frozen[2].bias[:] = 0
    arrays = data.states, data.actions, data.rewards.fill_(1), data.next_states
    endless = tdlens.Episodes(*arrays, torch.zeros(STEPS, dtype=torch.bool))
    loop = Loop(tmp_path, mlp(), data=data, frozen=frozen, **SELDOM)
    _train_on(loop, [29, 1, 2, 3, 4], endless)
    assert not loop.lens.left_out
    frozen[2].bias[:] = 1
    _train_on(loop, [29], endless)
    assert "past the ends" in loop.lens.left_out["gain"]


@pytest.mark.parametrize("divisor", [1, 3])
def test_a_pass_before_the_block_must_vouch_for_the_inputs(divisor, tmp_path):
    data = walk()
    loop = Loop(tmp_path, mlp(), data=data)
    for rows in torch.arange(32).split(8):
        loss = (torch.rand(8, 2) * loop.model(data.states[rows] / divisor) ** 2).mean()
        with loop.block(rows):
            descend(loop.optimizer, loss)
        pickle.dumps(loop.model)
    assert "gain" in loop.lens.left_out and not nn.modules.module._global_forward_pre_hooks
    assert ("tdlens/srank" in loop.lens.scalars()) == (divisor == 1) == bool(loop.lens.traces())


def test_a_lens_that_waits_for_a_pass_leaves_no_hook_behind(tmp_path):
    loop = Loop(tmp_path, mlp())
    loss = loop.model(loop.data.states[:8]).exp().mean()
    with loop.block(np.arange(8)):
        descend(loop.optimizer, loss)
    assert nn.modules.module._global_forward_pre_hooks
    del loop
    gc.collect()
    assert not nn.modules.module._global_forward_pre_hooks


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_inputs_that_nothing_vouches_for_leave_no_measure(tmp_path):
    loop = Loop(tmp_path, torch.jit.script(mlp()), frozen=mlp())
    loop.loss = lambda rows: loop.model(loop.data.states[rows] / 3).exp().mean()
    assert "nor a forward pass" in loop.run(3, size=8).left_out["Δ"] and not loop.lens.scalars()


def test_atoms_that_no_gradient_confirms_give_no_delta(tmp_path):
    loop = Loop(tmp_path, mlp(6), atoms=torch.arange(3.0))
    loop.loss = lambda rows: -loop.model(loop.data.states[rows]).log_softmax(dim=1)[:, 0].mean()
    assert {"gain", "Δ"} <= loop.run(3, size=8).left_out.keys() and "features" in loop.lens.traces()


@pytest.mark.parametrize(
    "penalty",
    [
        lambda now, first: now.abs().sum(),
        lambda now, first: now.norm(),
        lambda now, first: (now - first).square().sum(),
    ],
    ids=["L1", "norm", "towards the first"],
)
def test_a_penalty_on_the_weights_is_no_other_loss_and_hides_none(penalty, tmp_path):
    for gamma in (GAMMA, 0.6):
        loop, falls = Loop(tmp_path / str(gamma), model := mlp(), gamma=gamma), []
        first = [weight.detach().clone() for weight in model.parameters()]
        for rows in torch.arange(24).split(8):
            with loop.block(rows):
                before = loop.loss(rows)
                descend(loop.optimizer, before + sum(map(penalty, model.parameters(), first)) / 10)
            falls.append((before - loop.loss(rows)).item())
        assert own_gain(loop.lens) == pytest.approx(falls if gamma == GAMMA else [], rel=1e-3)


def test_a_sum_over_the_minibatch_is_named(tmp_path):
    loop = Loop(tmp_path, mlp())
    loop.loss = lambda rows: td_losses(loop.model, loop.frozen, loop.data, rows).sum()
    assert "Multiply `loss` by 8" in loop.run(1, size=8).left_out["gain"]


@pytest.mark.parametrize(
    ("gamma", "told_noise", "words"),
    [(GAMMA, 1, None), (0.51, 1, "Give `gamma=0.5`"), (GAMMA, 0, "none of the usual causes")],
)
def test_a_mistake_below_the_noise_of_sampled_targets_is_found(gamma, told_noise, words, tmp_path):
    def next_values(states, noise=told_noise):
        return 1 + states[:, 0] + noise * torch.randn(len(states))

    loop = Loop(tmp_path, mlp(), gamma=gamma, next_values=next_values)
    loop.frozen = lambda states: next_values(states, noise=1)[:, None]
    lens = loop.run(3, size=32)
    assert words in lens.left_out["gain"] if words else len(own_gain(lens)) == 3


@pytest.mark.parametrize("at_once", [True, False], ids=["before the block", "in the step"])
def test_an_error_in_mid_run_ends_the_probes_and_not_training(at_once, tmp_path):
    broken, ends = set(), []

    def loss(values, targets):
        if broken and (at_once or values.requires_grad):
            raise RuntimeError("out of memory")
        return (values - targets) ** 2

    for folder in (None, tmp_path):
        broken.clear()
        torch.manual_seed(0)
        (loop := Loop(folder, mlp(), loss=loss)).run(2, size=8)
        broken.add(True)
        lens = loop.run(3, size=8, start=2)
        ends.append(loop.model.state_dict())
    assert_close(*ends, rtol=0, atol=0)
    assert (
        lens.scalars() == {} and len(tdlens.load_traces(tmp_path, "gain")["update"].unique()) == 2
    )
    assert "out of memory" in (tmp_path / "record.json").read_text()


def test_a_whole_new_network_is_told_and_leaves_no_stale_value(tmp_path):
    loop = Loop(tmp_path, mlp())
    assert loop.run(2).scalars()
    loop.model = copy.deepcopy(loop.model)
    loop.optimizer = torch.optim.SGD(loop.model.parameters(), 0.05)
    with pytest.warns(UserWarning, match="another model"):
        assert loop.run(2).scalars() == {}
