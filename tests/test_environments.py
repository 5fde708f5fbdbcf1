"""Gymnasium ids, grids, time limits, and episodes that depend on their seed alone."""

import copy

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import tdlens
from support import NO_PROBES
from tdlens.envs import quirks
from tdlens.envs.games import open_game
from tdlens.envs.play import play, score
from tdlens.envs.settings import Game, OwnGame
from tdlens.keys.code import Source
from tdlens.learning.fast.cuts import cut_for, state_input
from tdlens.learning.fast.networks import QNetwork
from tdlens.learning.learner import network_for
from tdlens.learning.networks import textbook
from tdlens.learning.settings import Learning
from tdlens.migrations.faults import Faults
from tdlens.params import Params
from tdlens.params.games import environment_of
from tdlens.rollouts.settings import RolloutSettings
from tdlens.runs.kinds import OnlineRun
from tdlens.runs.online import Control

pytestmark = pytest.mark.usefixtures("plugged")
CPU = torch.device("cpu")


def _settings(environment, **entry):
    name = environment if "-v" in environment else f"plugins.worlds:{environment}"
    own = {"Own": OwnGame(environment=name, **entry)}
    return environment_of(Params.model_construct(own_games=own), "Own").relevant()


def _open(environment, **entry):
    return open_game(Game.pick(_settings(environment, **entry)))


def _frames(env, seed):
    return np.stack([step.frame for step, _ in play(env, seed, 1)])


@pytest.mark.parametrize(
    ("entry", "steps"), [({}, 200), ({"max_steps": 300}, 300), ({"max_steps": 50}, 50)]
)
def test_max_steps_replaces_a_registered_limit(entry, steps):
    *_, (last, _) = episode = list(play(_open("MountainCar-v0", **entry), 0, 1))
    assert (len(episode) - 1, last.terminated) == (steps, False)


def test_max_steps_counts_even_at_its_default():
    assert _open("MountainCar-v0", max_steps=27_000).env.spec.max_episode_steps == 27_000


@pytest.mark.parametrize("source", ["numpy", "python", "torch"])
def test_global_draws_follow_the_episodes_seed_alone(source):
    env, other = (_open(f"Drifting(source='{source}')") for _ in range(2))
    alone, state = _frames(env, 1), torch.get_rng_state()
    mixed = [step.frame for step, _ in play(env, 1, 1) if len(_frames(other, 2))]
    assert np.array_equal(alone, mixed)
    assert len(np.unique([alone, _frames(env, 2)])) == 8
    assert torch.get_rng_state().equal(state)


def test_reset_leaves_nothing_behind_unless_remaking_is_off():
    for remake, shown in ((True, 0), (False, 1)):
        env = _open("Remembering", remake=remake)
        env.reset(seed=0)
        env.step(1)
        assert env.reset(seed=0)[0].tolist() == [shown]


def test_minatars_sticky_action_does_not_outlive_an_episode():
    env = _open("MinAtar/Breakout-v1")
    forwards = [_frames(env, seed).tobytes() for seed in range(200)]
    assert [_frames(env, seed).tobytes() for seed in reversed(range(200))] == forwards[::-1]
    assert (env.shape, env.actions) == ((10, 10, 4), 3)


@pytest.mark.filterwarnings("ignore:.*is out of date")
def test_random_play_scores_what_minatar_publishes():
    """Its README gives 0.5 ± 0.023 over 1,000 episodes of Breakout with all six actions."""
    env = _open("minatar:MinAtar/Breakout-v0")
    mean = np.mean([score(env, seed, 1) for seed in range(300)])
    assert mean == pytest.approx(0.5, abs=3 * 0.023 * (1 + 1000 / 300) ** 0.5)


@pytest.mark.parametrize("name", ["Door", "Mission"])
def test_a_grid_of_codes_keeps_every_state(name):
    frames = _frames(_open(name), 0)
    assert frames.shape == (4, 7, 6, 3)
    assert frames[:, 3, 2].tolist() == [[4, 4, step] for step in range(4)]


@pytest.mark.parametrize(
    ("name", "entry", "shape"),
    [
        ("Door(wall=200)", {}, (84, 84)),
        ("Door(wall=200)", {"observations": "grid"}, (7, 6, 3)),
        ("Door", {"observations": "picture"}, (84, 84)),
        ("Door", {"observations": "vector"}, (126,)),
        ("Lamps", {}, (40,)),
        ("Lamps", {"observations": "grid"}, (4, 5, 2)),
        ("plugins.worlds:Lamps-v0", {}, (4, 5, 2)),
    ],
)
def test_what_observations_are_taken_for(name, entry, shape):
    assert _open(name, **entry).reset(seed=0)[0].shape == shape


@pytest.mark.parametrize(
    ("name", "entry", "words"),
    [
        ("Door", {}, None),
        ("Drifting", {}, None),
        ("Door(wall=200)", {}, "set `observations: grid`"),
        ("Mission", {}, "only the `image`"),
        ("car", {"max_steps": 300}, "own time limit of 200"),
        ("Drifting(source='entropy')", {}, "will not repeat"),
        ("Remembering", {"remake": False}, "Try `remake: true`"),
    ],
)
def test_check_says_what_cannot_be_mended(name, entry, words):
    found = quirks.cautions(_open(name, **entry))
    assert [words in caution for caution in found] == [True] * bool(words)


@pytest.mark.parametrize(
    ("name", "entry", "wrong"),
    [
        ("CartPole-v1", {}, False),
        ("CartPole-v1", {"max_steps": 500}, False),
        ("CartPole-v1", {"max_steps": 501}, True),
        ("Lamps", {}, False),
        ("Door(wall=200)", {}, False),
        ("Door", {}, True),
        ("Drifting", {}, True),
        ("Remembering", {}, True),
    ],
)
def test_an_upgrade_recomputes_only_the_games_that_were_misplayed(name, entry, wrong):
    job = RolloutSettings.parse(_settings(name, **entry) | {"seed": 0})
    assert any(Faults(Source()).of(job, first_release=True)) == wrong
    assert not any(Faults(Source()).of(job, first_release=False))


def test_the_grid_network_is_its_textbook_twin():
    (ours := QNetwork("grid", 3, layer_norm=True, grid=(7, 6, 2))).draw(0)
    torch.nn.init.normal_(ours.layers[0].bias)
    twin = textbook((2, 7, 6), 3, "grid", layer_norm=True)
    twin[0].weight.data = ours.layers[0].weight.permute(0, 3, 1, 2)
    twin[0].bias.data = ours.layers[0].bias
    twin[3].weight.data = ours.hidden.weight.view(128, 5, 4, 16).permute(0, 3, 1, 2).flatten(1)
    twin[3].bias.data, twin[-1] = ours.hidden.bias, copy.deepcopy(ours.head)
    grid = torch.randn(1, 7, 6, 2)
    state = state_input(cut_for("grid", (7, 6, 2)), grid.numpy(), CPU)
    assert_close(ours(state), twin(grid.permute(0, 3, 1, 2)))


def test_a_users_network_gets_a_grid_with_its_channels_first():
    network = network_for(Learning(network="plugins.worlds:Seeing"), (126,), 2, (7, 6, 3))
    frame = _open("Door").reset(seed=0)[0]
    network(state_input(cut_for("own", frame.shape), frame[None], CPU))
    assert network.model.seen[0].tolist() == frame.transpose(2, 0, 1).tolist()


def test_a_network_for_pictures_is_refused_on_a_grid():
    with pytest.raises(tdlens.UserError, match="Set `network: grid`"):
        cut_for("small", (7, 7, 3))


@pytest.mark.parametrize("by", ["state", "ram"])
def test_without_ram_a_state_is_withheld_always_or_never(by):
    values = _settings("MinAtar/Breakout-v1") | NO_PROBES | {"network": "grid", "withhold": 0.5}
    control = Control(OnlineRun.parse(values | {"withhold_by": by, "buffer": 800}), CPU)
    for _ in range(600):
        control.step()
    rows = np.flatnonzero(control.replay.usable)
    states = [state.numpy().tobytes() for state in control.replay.inputs(rows)]
    fates = set(zip(states, control.withholding.withheld[rows], strict=True))
    assert len(fates) == len(set(states)) < 300
    assert np.mean([withheld for _, withheld in fates]) == pytest.approx(0.5, abs=0.15)
