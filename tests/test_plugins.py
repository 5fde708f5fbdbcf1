"""Users' optimisers, objectives, networks, probes, environments and experts."""

import h5py
import numpy as np
import polars as pl
import pytest
import torch
from scipy.stats import norm
from torch.testing import assert_close

import tdlens
from project import counts
from support import ALL_PROBES, NO_PROBES, fitting, traces, trained, vectors, weights
from tdlens.learning.models import evaluate
from tdlens.params import load_params
from tdlens.project.trial import try_out

CORRIDOR = {"environment": "plugins.mine:Corridor", "expert": "plugins.mine:rightwards"}
pytestmark = pytest.mark.usefixtures("inside")


@pytest.mark.parametrize(("terminated", "weight"), [(False, 0.25), (True, 0)])
def test_n_step_targets_by_hand(terminated, weight):
    data = vectors((2, 5), terminated=[terminated, True], rewards=[1] * 7, gamma=0.5)
    learner = fitting(data, 1, objective="plugins.n_step:NStep(n=3)").training.learner
    best = evaluate(learner.network, data.frames, data.stacks).amax(dim=1).numpy()
    wanted = [1.5 + weight * best[2], 1.75 + best[6] / 8]
    assert learner.objective.targets(np.array([0, 3])) == pytest.approx(wanted, abs=1e-6)


def test_one_step_is_q_learning():
    names = ("q_learning", "plugins.n_step:NStep(n=1)")
    runs = (trained(vectors(), 20, objective=name, **NO_PROBES) for name in names)
    assert_close(*(weights(run.learner.network) for run in runs))


def test_hl_gauss_by_hand():
    name = "plugins.hl_gauss:HLGauss(bins=2, low=-1, high=1, spread=0.5)"
    objective = fitting(vectors(actions=2), 1, objective=name).training.learner.objective
    outputs = torch.tensor([[0.5, 0.5, 0.25, 0.75]]).log()
    assert objective.values(outputs).tolist() == [pytest.approx([0, 0.25], abs=1e-6)]
    mass = np.diff(norm.cdf([-1, 0, 1], 0.5, 0.5))
    loss = objective.loss(outputs, torch.tensor([1]), torch.tensor([0.5]))
    assert loss.item() == pytest.approx(-mass @ np.log([0.25, 0.75]) / mass.sum())


def test_torchs_adam_as_a_plug_in_measures_as_ours_does():
    runs = [trained(vectors(), 20, optimizer=o, **ALL_PROBES) for o in ("adam", "torch.optim:Adam")]
    ours, theirs = (traces(run)["gain"] for run in runs)
    assert set(theirs["estimator"]) == {"step", "single"}
    assert theirs["gain"].to_numpy() == pytest.approx(ours["gain"].to_numpy(), rel=1e-2, abs=1e-5)


def test_probes_leave_a_network_with_dropout_bit_identical():
    own = {"network": "plugins.mine:noisy", "objective": "plugins.hl_gauss:HLGauss"}
    bare, probed = (trained(vectors(), 17, **own, **p) for p in (NO_PROBES, ALL_PROBES))
    assert_close(*(run.learner.network.state_dict() for run in (bare, probed)), rtol=0, atol=0)
    assert traces(probed)["features"]["srank"].max() <= 16


@pytest.mark.slow
def test_an_edit_recomputes_only_the_runs_that_use_the_file(inside):
    inside.study(
        {"objective": ["sarsa", "plugins.n_step:NStep(n=5)", "plugins.hl_gauss:HLGauss"]},
        {"optimizer": "plugins.mine:Sign", "weight_decay": 0, "probe": "plugins.mine:Largest"},
    )
    with inside.params() as params:
        params["sizes"]["tiny"]["runs"]["feature_probes"] = 1
    assert inside.repro() == {"mine": (4, 0)}
    for view in ("gain", "delta", "rank"):
        drawn = pl.read_csv(f"reports/tiny/mine/mine_{view}.csv")
        assert drawn["series"].n_unique() == 4
    assert tdlens.load_traces("mine", "largest")["update"].to_list() == list(range(1, 41))
    inside.replace("stages/plugins/hl_gauss.py", "bins: int = 51", "bins: int = 21")
    assert inside.repro("runs") == {"experts": (0, 1), "rollouts": (0, 1), "mine": (1, 3)}


def _own_games(project, **games):
    with project.params() as params:
        params["own_games"] = games
        params["sizes"]["tiny"]["games"] = list(games)


@pytest.mark.slow
def test_own_environments_with_an_own_expert_or_rainbow(inside):
    _own_games(inside, Corridor=CORRIDOR, Pole={"environment": "CartPole-v1", "max_steps": 15})
    inside.study(
        {"network": "mlp"},
        {"network": "plugins.mine:noisy(width=8)", "source": "online"},
        {"network": "mlp", "objective": "reg", "games": ["Pole"]},
    )
    assert counts(inside.run("dvc", "repro"))["mine"] == (5, 0)
    with h5py.File("data/tiny/rollouts/Corridor/seed0.h5") as file:
        assert file["frames"][:6].argmax(axis=1).tolist() == [0, 1, 2, 3, 4, 5]
        assert np.isnan(file["expert_q"]).all()
    with h5py.File("data/tiny/rollouts/Pole/seed0.h5") as file:
        assert (file["episodes/length"][:][file["episodes/terminated"][:] == 0] == 15).all()
    scores = pl.read_csv("reports/tiny/expert_scores.csv")
    assert scores.filter(game="Corridor", player="expert")["score"].item() == 1


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({"optimizer": "plugins.mien:Sign"}, "No module named 'plugins.mien'"),
        ({"optimizer": "plugins.mine:sign"}, "Did you mean `Sign`"),
        ({"optimizer": "mine:Sign"}, "write `plugins.mine:Sign`"),
        ({"optimizer": "plugins.mine.Sign"}, "nor an import path"),
        ({"optimizer": "plugins.mine:Sign"}, "Set `weight_decay: 0`"),
        ({"network": "plugins.mine:three_outputs"}, r"\[2, 9\], but gave \[2, 3\]"),
        ({"objective": "plugins.mine:Sign"}, "subclass of `tdlens.Objective`"),
        ({"objective": "plugins.mine:Column"}, r"`Column.targets` must give one number for each"),
        ({"objective": "plugins.mine:Slip"}, r"mine.py, line \d+: ZeroDivisionError"),
        ({"objective": "plugins.n_step:NStep(m=2)"}, "unexpected keyword argument 'm'"),
    ],
)
def test_a_wrong_plug_in_gets_one_message(inside, block, words):
    inside.study(block)
    with pytest.raises(tdlens.UserError, match=words):
        try_out(load_params())


@pytest.mark.parametrize(
    ("game", "block", "words"),
    [
        (CORRIDOR, {"objective": "reg"}, "`reg` needs an expert's Q-values"),
        (CORRIDOR, {"distance_period": 5}, "needs the emulator's RAM"),
        (CORRIDOR, {"network": "grid"}, "give it `observations: grid`"),
        (CORRIDOR | {"observations": "grid"}, {}, "a grid must be"),
        (CORRIDOR, {"network": "small"}, "Set `network: mlp`"),
        (CORRIDOR | {"expert": "plugins.mine:off_the_pad"}, {}, "an action from 0 to 1"),
        ({"environment": "Pendulum-v1"}, {}, "needs `Discrete`"),
        ({"environment": "CartPoll-v1"}, {}, "CartPole"),
    ],
)
def test_what_a_game_lacks_is_said_before_training(inside, game, block, words):
    _own_games(inside, Own=game)
    inside.study({"network": "mlp"} | block)
    with pytest.raises(tdlens.UserError, match=words):
        try_out(load_params())
