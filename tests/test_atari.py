import ale_py
import gymnasium
import numpy as np
import pytest

from project import read_params
from tdlens.envs.atari import Atari
from tdlens.envs.play import Player, play
from tdlens.envs.ram import state_bytes
from tdlens.envs.settings import Emulator
from tdlens.rollouts.job import record_episode
from tdlens.store.checkpoint import load_checkpoint, save_checkpoint


def test_ten_steps_are_forty_frames():
    env = Atari("MsPacman")
    env.reset(seed=0)
    start = env.ale.getEpisodeFrameNumber()
    for _ in range(10):
        env.step(1)
    assert env.ale.getEpisodeFrameNumber() - start == 40


def _ram_after(sticky, actions):
    env = Atari("Seaquest", Emulator(sticky=sticky))
    env.reset(seed=0)
    return [env.step(action)[4]["ram"].tolist() for action in actions][-1]


def test_fully_sticky_actions_never_leave_the_no_op():
    moves = [3, 5] * 50
    assert _ram_after(1.0, moves) == _ram_after(1.0, [0] * 100)
    assert _ram_after(0.0, moves) != _ram_after(0.0, [0] * 100)


def test_the_stored_action_is_the_requested_one():
    env = Atari("Seaquest", Emulator(sticky=1.0, max_frames=80))
    episode = record_episode(env, lambda stack: np.eye(env.actions)[5], seed=0, epsilon=0)
    assert episode.actions.tolist() == [5] * 20
    assert not episode.terminated


def test_frames_match_gymnasiums_preprocessing():
    gymnasium.register_envs(ale_py)
    plain = gymnasium.make("ALE/MsPacman-v5", frameskip=1, repeat_action_probability=0)
    plain = gymnasium.wrappers.AtariPreprocessing(plain, noop_max=0)
    ours = Atari("MsPacman", Emulator(sticky=0.0))
    assert np.array_equal(ours.reset(seed=0)[0], plain.reset(seed=0)[0])
    total = 0
    for action in np.random.default_rng(0).integers(ours.actions, size=200):
        (frame, reward, *_), (wanted, paid, *_) = ours.step(action), plain.step(action)
        assert np.array_equal(frame, wanted)
        assert reward == paid
        total += reward
    assert total >= 20


def test_a_lost_life_ends_nothing_and_stacks_start_blank():
    env = Atari("Breakout")
    lives, stacks = zip(*((env.ale.lives(), s) for _, s in play(env, 0, 1.0)), strict=True)
    assert set(lives) == {0, 1, 2, 3, 4, 5}
    assert [bool(frame.any()) for frame in stacks[1]] == [False, False, True, True]


@pytest.mark.parametrize("game", ["Qbert", "Assault"])
def test_a_restored_player_carries_on_exactly(game, tmp_path):
    actions = np.random.default_rng(0).integers(6, size=300).tolist()
    first, second = Player(Atari(game), 3), Player(Atari(game), 3)
    for _ in range(2):
        first.begin()
        for action in actions[:150]:
            first.step(action)
    save_checkpoint(first, tmp_path / "state.npz")
    load_checkpoint(second, tmp_path / "state.npz")
    for action in actions[150:]:
        assert np.array_equal(first.step(action).ram, second.step(action).ram)


@pytest.mark.parametrize("game", read_params()["sizes"]["paper"]["games"])
def test_a_short_rollout_on_each_game(game):
    env = Atari(game, Emulator(max_frames=600))
    episode = record_episode(env, lambda stack: np.zeros(env.actions), seed=1, epsilon=1)
    steps = len(episode.actions)
    assert episode.frames.shape == (steps + 1, 84, 84)
    assert episode.expert_q.shape == (steps + 1, env.actions)
    assert episode.terminated or steps > 100
    assert len(np.unique(episode.ram, axis=0)) > 10


def test_annotated_bytes():
    games = ("MsPacman", "Seaquest", "Breakout", "Asterix", "Hero")
    assert [len(state_bytes(game)) for game in games] == [17, 18, 35, 14, 128]
