"""Rollout files, transitions and the replay ring."""

import h5py
import numpy as np
import pytest
import torch

from support import fitting, vectors
from tdlens.learning.fast.cuts import CUTS, Cut
from tdlens.learning.replay import Replay, RowQueue
from tdlens.learning.settings import Learning
from tdlens.rollouts.job import record_episode
from tdlens.runs.dataset import load_dataset
from tdlens.store.rollouts import write_rollout

RAM = np.zeros(128, np.uint8)


class Counting:
    """Shows frame t, and pays 10t + a."""

    actions = 3

    def __init__(self, steps):
        self.steps = steps

    def reset(self, seed):
        self.t = self.first = seed
        return np.full((84, 84), self.t, np.uint8), {"ram": RAM}

    def step(self, action):
        reward, self.t = 10 * self.t + action, self.t + 1
        frame = np.full((84, 84), self.t, np.uint8)
        return frame, reward, self.t == self.first + self.steps, False, {"ram": RAM}


def _expert(stack):
    return np.array([stack[-1, 0, 0], stack[-2, 0, 0] * 2.0, 5.5])


def _stored(tmp_path, steps):
    episodes = [record_episode(Counting(steps), _expert, first, 0.5) for first in (1, 11)]
    write_rollout(tmp_path / "d.h5", episodes, {"game": "Counting"})
    settings = Learning(network="small", clip_rewards=False)
    data = load_dataset(tmp_path / "d.h5", settings, tmp_path, torch.device("cpu"))
    return data, data.frames.store[:, 0, 0].numpy()


def test_no_transition_spans_a_reset(tmp_path):
    data, shown = _stored(tmp_path, steps=2)
    rows = np.flatnonzero(data.usable)
    pairs = np.stack([shown[rows], shown[data.after(rows)]], axis=1).tolist()
    assert pairs == [[1, 2], [2, 3], [11, 12], [12, 13]]
    assert shown[data.stacks[4]].tolist() == [0, 0, 11, 12]


def test_rows_line_up(tmp_path):
    data, shown = _stored(tmp_path, steps=9)
    rows = np.flatnonzero(data.usable)
    assert len(set(data.action[rows])) == 3
    assert np.array_equal(data.reward[rows], 10 * shown[rows].astype(int) + data.action[rows])
    for row in range(data.capacity):
        assert np.array_equal(data.expert_q[row], _expert(shown[data.stacks[row], None, None]))


def test_the_file_has_its_documented_layout(tmp_path):
    _stored(tmp_path, steps=9)
    with h5py.File(tmp_path / "d.h5") as file:
        assert (file["frames"].shape, file["frames"].dtype) == ((20, 84, 84), np.uint8)
        assert (file["ram"].shape, file["expert_q"].shape) == ((20, 128), (20, 3))
        assert file["actions"].shape == file["rewards"].shape == (18,)
        assert {name: rows[:].tolist() for name, rows in file["episodes"].items()} == {
            "length": [9, 9],
            "terminated": [1, 1],
            "seed": [1, 11],
        }
        assert (file["frames"].compression, file["frames"].fletcher32) == ("gzip", True)
        assert file.attrs["format_version"] == 1


def test_transitions_are_sampled_not_episodes():
    data = vectors((10, 90))
    drawn = fitting(data, 1).draw(5000)
    assert (data.episode[drawn] == 0).mean() == pytest.approx(0.1, abs=0.005)
    assert data.usable[drawn].all()


def _ring(capacity):
    return Replay(capacity, Cut(1, 1), 2, torch.device("cpu"))


def _frame(value):
    return np.full((1, 1), value, np.uint8)


def _stacks(replay, rows):
    return replay.frames.store[:, 0, 0].numpy()[replay.stacks[rows]].tolist()


def test_no_stack_spans_the_write_head():
    replay = _ring(8)
    replay.begin(_frame(1), RAM)
    for value in range(2, 12):
        replay.add(0, 0, 1, _frame(value), RAM)
    assert sorted(_stacks(replay, replay.usable)) == [list(range(k, k + 4)) for k in (4, 5, 6, 7)]
    replay.begin(_frame(21), RAM)
    assert _stacks(replay, replay.newest) == [0, 0, 0, 21]


@pytest.mark.parametrize("seed", range(5))
def test_the_ring_against_a_list(seed):
    rng, replay, queue = np.random.default_rng(seed), _ring(16), RowQueue(16)
    episodes, offsets = [[1]], np.arange(-20, 21)
    replay.begin(_frame(1), RAM)
    for value in range(2, 200):
        if len(episodes[-1]) > 1 and rng.random() < 0.1:
            episodes.append([value])
            queue.drop(replay.begin(_frame(value), RAM))
        else:
            episodes[-1].append(value)
            row = replay.newest
            queue.drop(replay.add(0, 0, 1, _frame(value), RAM))
            queue.push(row)
        intact = {
            frames[t]: ([0, 0, 0, *frames][t : t + 4], frames[0])
            for frames in episodes
            for t in range(len(frames) - 1)
            if frames[max(0, t - 3)] > value - 16
        }
        rows = np.flatnonzero(replay.usable)
        assert sorted(_stacks(replay, rows)) == sorted(stack for stack, _ in intact.values())
        assert set(queue.sample(rng, 500)) == set(rows)
        for (*_, own), inside in zip(
            _stacks(replay, rows), replay.neighbours(rows, offsets)[1], strict=True
        ):
            wanted = [
                k for k in offsets if own + k in intact and intact[own + k][1] == intact[own][1]
            ]
            assert offsets[inside].tolist() == wanted


def test_a_buffer_of_500k_steps_takes_under_4_gb():
    replay = Replay(5000, CUTS["paper"], 18, torch.device("cpu"))
    arrays = [value for value in vars(replay).values() if isinstance(value, np.ndarray)]
    assert 100 * (replay.frames.store.nbytes + sum(array.nbytes for array in arrays)) < 3.8e9
