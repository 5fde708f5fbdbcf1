"""Double DQN, soft targets, n-step returns, Huber's loss, and optimisers with groups."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import plain
import tdlens
from support import ALL_PROBES, NO_PROBES, fitting, traces, trained, vectors, weights
from tdlens import plugins
from tdlens.keys.code import Source
from tdlens.learning.models import evaluate
from tdlens.migrations.faults import Faults
from tdlens.runs.kinds import OfflineRun

pytestmark = pytest.mark.usefixtures("plugged")
QUICK = {"lr": 0.01, "target_period": 4, "weight_decay": 0.0}


def _values(data, **settings):
    learner = trained(data, 14, **QUICK | NO_PROBES | settings).learner
    return evaluate(learner.network, data.frames, data.stacks)


def _plain_loop(data, double=False, tau=1, n_step=1, loss="squared", optimizer="adam", **rest):
    rest = QUICK | rest
    loop = fitting(data, 14, **rest, **NO_PROBES)
    states = data.inputs(np.arange(data.capacity))[:, 0]
    online = plain.twin("mlp", loop.training.learner.network)
    frozen = copy.deepcopy(online)
    kind = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[optimizer]
    stepper = kind(online.parameters(), rest["lr"], weight_decay=rest["weight_decay"])

    @torch.no_grad()
    def target(row):
        total, weight = 0.0, 1.0
        for _ in range(n_step):
            if data.usable[row]:
                total += weight * float(data.reward[row])
                weight, row = weight * data.discount[row], row + 1
        action = (online if double else frozen)(states[[row]]).argmax()
        return total + weight * float(frozen(states[[row]])[0, action])

    for update, rows in enumerate(loop.draw(14), start=1):
        pair = online(states[rows])[range(8), data.action[rows]], torch.tensor([*map(target, rows)])
        stepper.zero_grad()
        (F.huber_loss if loss == "huber" else F.mse_loss)(pair[0], pair[1].float()).backward()
        stepper.step()
        if update % rest["target_period"] == 0:
            for old, new in zip(frozen.parameters(), online.parameters(), strict=True):
                old.data = (1 - tau) * old.data + tau * new.data
    return online(states).detach()


@pytest.mark.parametrize(
    "variant",
    [
        {"double": True},
        {"tau": 0.3},
        {"tau": 0.1, "target_period": 1},
        {"n_step": 4},
        {"loss": "huber"},
        {"optimizer": "adamw", "weight_decay": 0.5},
        {"double": True, "tau": 0.5, "n_step": 3, "loss": "huber"},
    ],
    ids=str,
)
def test_each_variant_follows_a_plain_loop(variant):
    data = vectors((6, 5, 9), terminated=[True, False, True])
    ours = _values(data, **variant)
    assert_close(ours, _plain_loop(data, **variant), rtol=0, atol=2e-4)
    assert (ours - _values(data)).abs().max() > 0.01


def test_hubers_loss_by_hand():
    objective = fitting(vectors(), 1, loss="huber").training.learner.objective
    outputs, columns = torch.tensor([[0.5], [-3.0]]), torch.zeros(2, dtype=torch.long)
    assert objective.loss(outputs, columns, torch.zeros(2)).tolist() == [0.125, 2.5]


def test_n_step_sarsa_by_hand_and_its_td_scoring_stays_one_step():
    data = vectors((5,), rewards=[1] * 5, gamma=0.5)
    learner = fitting(data, 1, objective="sarsa", n_step=2).training.learner
    q = evaluate(learner.network, data.frames, data.stacks).numpy()[range(6), data.action]
    own, td, _ = learner.objective.scorings(np.array([0, 3, 4]))
    assert own == pytest.approx([1.5 + q[2] / 4, 1.5, 1], abs=1e-6)
    assert td == pytest.approx([1 + q[1] / 2, 1 + q[4] / 2, 1], abs=1e-6)


@pytest.mark.parametrize(
    ("name", "setting"),
    [("Averaging", {"tau": 0.3}), ("Double", {"double": True}), ("Keeping", {"double": True})],
)
def test_a_plug_in_trains_on_fresh_targets(name, setting):
    own = _values(vectors(), objective=f"plugins.variants:{name}")
    assert_close(own, _values(vectors(), **setting), rtol=0, atol=2e-4)


@pytest.mark.parametrize(
    "variant",
    [{"double": True, "tau": 0.3, "n_step": 2}, {"objective": "plugins.variants:Averaging"}],
    ids=["settings", "plug-in"],
)
def test_probes_leave_a_variant_bit_identical(variant):
    runs = (trained(vectors(), 12, **variant, **probes) for probes in (NO_PROBES, ALL_PROBES))
    assert torch.equal(*(weights(run.learner.network) for run in runs))


def test_a_new_head_gets_the_variants_too():
    own = {"objective": "plugins.hl_gauss:HLGauss(bins=5)"}
    usual = _values(vectors(), **own)
    for variant in ({"double": True}, {"n_step": 3}, {"tau": 0.3}):
        assert not usual.equal(_values(vectors(), **own, **variant))


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"objective": "plugins.n_step:NStep", "double": True}, "`double` may have no effect"),
        ({"objective": "plugins.n_step:NStep", "n_step": 2}, "`n_step` may have no effect"),
        ({"objective": "plugins.variants:Averaging", "tau": 0.5}, "`tau` may have no effect"),
        ({"objective": "plugins.variants:Undeclared"}, "Set `reads_online = True`"),
        ({"optimizer": "plugins.variants:overlapping"}, "only one of a list"),
    ],
)
def test_what_would_be_silently_wrong_is_refused(settings, words):
    with pytest.raises(tdlens.UserError, match=words):
        _values(vectors(), **settings)


def test_only_objectives_that_are_handed_the_network_are_recomputed():
    names = ("q_learning", "plugins.n_step:NStep(n=2)", "plugins.variants:Averaging")
    assert [*map(_has_hooks, names)] == [False, False, True]


def test_each_group_has_its_own_step_size():
    loop = fitting(vectors(), 1, optimizer="plugins.variants:two_rates", **QUICK)
    sizes = [float(size.mean()) for size in loop.training.learner.step_sizes()]
    assert sizes == pytest.approx([0.01] * 4 + [0.03] * 2)


@pytest.mark.parametrize("shape", [(6, 20), (20, 6)])
def test_the_examples_muon_is_torchs(shape):
    theirs = {"adjust_lr_fn": "match_rms_adamw"}
    ends = []
    for kind, options in ((plugins.load("plugins.muon:Muon"), {}), (torch.optim.Muon, theirs)):
        generator, weight = torch.Generator().manual_seed(0), torch.ones(shape, requires_grad=True)
        optimizer = kind([weight], lr=0.1, weight_decay=0.5, **options)
        for _ in range(4):
            weight.grad = torch.randn(shape, generator=generator)
            optimizer.step()
        ends.append(weight.detach())
    assert ends[0].std() > 0.03
    assert_close(*ends, rtol=0, atol=5e-3)  # torch's is in bfloat16.


def test_muon_takes_the_hidden_matrix_and_has_no_single_gain():
    run = trained(vectors(), 12, optimizer="plugins.muon:muon", **ALL_PROBES)
    muon, adamw = (part.param_groups[0]["params"] for part in run.learner.optimizer.inner)
    assert ([*map(id, muon)], len(adamw)) == ([id(run.learner.network.hidden.weight)], 5)
    assert set(traces(run)["gain"]["estimator"]) == {"step"}


def _has_hooks(objective):
    faults = Faults(Source()).of(OfflineRun.parse({"objective": objective}), first_release=True)
    return any("stale targets" in why for why in faults)
