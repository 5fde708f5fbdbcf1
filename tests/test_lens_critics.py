"""The Lens on Q(s, a), twins, distributions and V(s), against their losses written out."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import tdlens
from loops import FEW, GAMMA, STEPS, UNREMARKED, descend, mlp, offsets, own_gain, walk
from tdlens.lens.model.heads import Categorical, Quantiles

pytestmark = UNREMARKED


def _check(folder, model, weights, data, loss, trained=None, row=7, **options):
    """Under SGD on one sample, both estimators are the fall in that sample's loss."""
    optimizer = torch.optim.SGD(weights, 0.05)
    lens = tdlens.Lens(model, optimizer, data, folder=folder, **FEW | options)
    before = loss([row]).item()
    with lens.update([row]):
        descend(optimizer, (trained or loss)([row]))
    for estimator in ("step", "single"):
        assert own_gain(lens, estimator) == pytest.approx([before - loss([row]).item()], rel=1e-3)
    return lens


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.net = mlp(1, inputs=6)

    def forward(self, states, actions):
        return self.net(torch.cat([states, actions], dim=1))


class Twins(nn.Module):
    def __init__(self, pair, join):
        super().__init__()
        self.pair, self.join = nn.ModuleList(pair), join

    def forward(self, states, actions):
        return self.join([critic(states, actions) for critic in self.pair])


def _policy(states):
    return states[:, :2].tanh()


FORMS = {
    "list": list,
    "tuple": lambda pair: Twins(pair, tuple),
    "columns": lambda pair: Twins(pair, torch.hstack),
    "stack": lambda pair: Twins(pair, torch.stack),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("critic", [0, 1])
def test_a_twin_is_scored_against_the_lower_target(form, critic, tmp_path):
    data = walk(torch.randn(STEPS, 2))
    pair, frozen = nn.ModuleList([Critic(), Critic()]), [Critic(), Critic()]
    pair[1].net[0].bias.data[:2] = -100

    def loss(rows, which=critic):
        later = data.next_states[rows]
        lowest = torch.minimum(*(q(later, _policy(later)) for q in frozen)).detach()
        wanted = data.rewards[rows] + GAMMA * lowest
        return (pair[which](data.states[rows], data.actions[rows]) - wanted).square().sum()

    def both(rows):
        return loss(rows, 0) + loss(rows, 1)

    options = {"target": FORMS[form](frozen), "policy": _policy, "critic": critic}
    lens = _check(tmp_path, FORMS[form](pair), pair.parameters(), data, loss, both, **options)
    assert lens.traces()["features"]["dormant"][0] == critic / 4
    assert lens.left_out.keys() == {"churn"}


def test_a_critic_without_a_policy_has_rank_but_no_gain():
    found = tdlens.snapshot(Critic(), walk(torch.randn(STEPS, 2)))
    assert "needs `policy`" in found.left_out["gain"] and "gain" not in found
    assert found["interference"]["of"].to_list() == ["prediction"]
    assert found["features"]["states"].item() == STEPS - 4


def test_double_q_learning_over_three_steps(tmp_path):
    data, model, frozen, chooser = walk(), mlp(), mlp(), mlp()

    def loss(rows):
        later = data.next_states[rows[0] + 2]
        paid = data.rewards[rows[0] : rows[0] + 3] @ torch.tensor([1, 0.5, 0.25])
        wanted = paid + 0.125 * frozen(later)[chooser(later).argmin()].detach()
        return (model(data.states[rows[0]])[data.actions[rows[0]]] - wanted).square()

    options = {"target": frozen, "policy": lambda states: chooser(states).argmin(dim=1)}
    _check(tmp_path, model, model.parameters(), data, loss, n_step=3, **options)


def test_distributional_targets_and_losses_by_hand():
    head, one = Categorical(torch.tensor([-1.0, 0, 1])), torch.ones(1)
    later = torch.tensor([[0.2, 0.3, 0.5]])
    assert head.target(one / 2, one / 2, later)[0].tolist() == pytest.approx([0, 0.35, 0.65])
    assert head.certain(-one / 4)[0].tolist() == pytest.approx([0.25, 0.75, 0])
    assert head.loss(later.log(), torch.tensor([[0, 0, 1.0]])).item() == pytest.approx(np.log(2))
    # At level ¼, errors of 0.5 and 2 cost ¼·(0.125 + 1.5)/2; at ¾, −0.5 and 1 cost (¼·⅛ + ¾·½)/2.
    loss = Quantiles(2).loss(torch.tensor([[0, 1.0]]), torch.tensor([[0.5, 2]]))
    assert loss.item() == 0.203125 + 0.203125


@pytest.mark.parametrize("form", ["logits", "probabilities"])
def test_a_categorical_head_is_scored_by_its_cross_entropy(form, tmp_path):
    data, logits, old, atoms = walk(), mlp(6), mlp(6), torch.tensor([-2.0, 0, 2])

    def loss(rows):
        chances = old(data.next_states[rows]).view(2, 3).softmax(dim=1).detach()
        wanted = torch.zeros(3)
        for chance, atom in zip(chances[(chances @ atoms).argmax()], atoms, strict=True):
            place = (data.rewards[rows[0]] + GAMMA * atom).clamp(-2, 2) / 2 + 1
            below = min(int(place), 1)
            wanted[below : below + 2] += chance * torch.stack([below + 1 - place, place - below])
        chosen = logits(data.states[rows]).view(2, 3)[data.actions[rows[0]]]
        return nn.functional.cross_entropy(chosen, wanted)

    top = [nn.Unflatten(1, (2, 3)), nn.Softmax(dim=2)] * (form == "probabilities")
    model, frozen = (nn.Sequential(network, *top) for network in (logits, old))
    lens = _check(tmp_path, model, model.parameters(), data, loss, target=frozen, atoms=atoms)
    assert {"churn", "interference", "delta_sums"} <= lens.traces().keys()
    mean = lens.traces()["delta_sums"]["prediction"].item()
    assert -2 < mean < 2 and len(own_gain(lens, scored_by="mc")) == 1


def test_a_quantile_head_is_scored_by_its_huber_loss(tmp_path):
    data, model, frozen = walk(), mlp(6), mlp(6)

    def loss(rows):
        later = frozen(data.next_states[rows]).view(2, 3).detach()
        samples = data.rewards[rows] + GAMMA * later[later.mean(dim=1).argmax()]
        chosen = model(data.states[rows]).view(2, 3)[data.actions[rows[0]]]
        return sum(
            abs(level - float(sample < value)) * nn.functional.huber_loss(value, sample) / 3
            for level, value in zip((1 / 6, 3 / 6, 5 / 6), chosen, strict=True)
            for sample in samples
        )

    _check(tmp_path, model, model.parameters(), data, loss, target=frozen, quantiles=3)


def test_a_distribution_that_is_not_declared_is_noticed(tmp_path):
    with pytest.warns(UserWarning, match="give `atoms` or `quantiles`"):
        tdlens.snapshot(mlp(102), walk(), trials=1)
    with pytest.raises(tdlens.UserError, match="choose one with `critic`"):
        tdlens.snapshot(Twins([Critic(), Critic()], torch.hstack), walk(torch.randn(STEPS, 2)))


class Agent(nn.Module):
    def __init__(self):
        super().__init__()
        self.actor, self.critic = mlp(), mlp(1)

    def value(self, states):
        return self.critic(states)


def test_a_value_method_on_rollouts_that_mark_starts(tmp_path):
    steps, agent, returns = walk(), Agent(), torch.randn(STEPS)
    starts = torch.arange(STEPS) % 30 == 0
    data = tdlens.Episodes(steps.states, steps.actions, steps.rewards, starts=starts)
    old = copy.deepcopy(agent)

    def loss(rows):
        return (agent.value(data.states[rows])[:, 0] - returns[rows]).square().sum()

    def with_actor(rows):
        return loss(rows) + agent.actor(data.states[rows]).sum()

    options = {"targets": lambda rows: returns[rows], "row": 29}
    lens = _check(tmp_path, agent.value, agent.parameters(), data, loss, with_actor, **options)
    assert offsets(lens) == [-2, -1, 0]
    before, after = (
        (a.value(data.states[29]).item() - data.rewards[29]) ** 2 for a in (old, agent)
    )
    assert own_gain(lens, scored_by="td") == pytest.approx([float(before - after)], rel=1e-3)
    pairs = zip(agent.critic.parameters(), old.critic.parameters(), strict=True)
    moved = torch.cat([(new - was).flatten() for new, was in pairs]).norm().item()
    assert lens.traces()["step_size"]["norm"].item() == pytest.approx(moved)
