import copy

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

from tdlens.envs.atari import Atari
from tdlens.envs.settings import Emulator
from tdlens.expert.agent import Agent
from tdlens.expert.network import NoisyLinear
from tdlens.expert.priorities import Priorities
from tdlens.expert.projection import project
from tdlens.expert.settings import Rainbow

SHORT = {"network": "small", "n_step": 3, "lr": 1e-3, "update_period": 4, "target_period": 50}
SHORT |= {"warmup": 100, "replay": 90, "steps": 200, "batch_size": 8}


def _agent(steps, **settings):
    env = Atari("MsPacman", Emulator(max_frames=440))
    agent = Agent(env, Rainbow(**SHORT | settings), torch.device("cpu"))
    for _ in range(steps):
        agent.step()
    return agent


@pytest.mark.parametrize(
    ("reward", "discount", "wanted"),
    [(0, 1, [0.2, 0.3, 0.5]), (0, 0, [0, 1, 0]), (0.5, 0, [0, 0.5, 0.5]), (5, 1, [0, 0, 1])],
)
def test_the_projection_keeps_its_mass(reward, discount, wanted):
    arguments = ([[0.2, 0.3, 0.5]], [reward], [discount], [-1, 0, 1])
    assert_allclose(project(*(torch.tensor(a).float() for a in arguments))[0], wanted, atol=1e-6)


def test_a_zero_priority_is_never_drawn():
    priorities = Priorities(4)
    priorities.set([0, 1, 2, 3], np.array([1.0, 0, 3, 0]))
    assert priorities.find(np.array([0, 1, 4, 4.000001])).tolist() == [0, 2, 2, 2]
    assert_allclose(priorities.weights(np.array([0, 2]), beta=1), [1, 1 / 3])


def test_one_huge_priority_does_not_hang():
    priorities = Priorities(200)
    priorities.set(np.arange(200), np.append(np.ones(199), 1e6))
    assert (priorities.sample(np.random.default_rng(0), 32) == 199).sum() >= 31


def test_priorities_against_one_cumulative_sum():
    rng, priorities, plain = np.random.default_rng(0), Priorities(150), np.zeros(150)
    for _ in range(50):
        rows = rng.permutation(150)[:20]
        plain[rows] = rng.random(20) * (rng.random(20) < 0.7)
        priorities.set(rows, plain[rows])
        masses = rng.random(30) * plain.sum()
        assert np.array_equal(priorities.find(masses), np.searchsorted(plain.cumsum(), masses))


def test_a_noisy_layer_equals_its_explicit_matrix():
    layer, x = NoisyLinear(5, 3), torch.randn(4, 5)
    for tensor in (*layer.parameters(), layer.noise):
        torch.nn.init.normal_(tensor)
    into, out = layer.noise.split([5, 3])
    weight = layer.weight + layer.weight_sigma * torch.outer(out, into)
    assert_close(layer(x), x @ weight.T + layer.bias + layer.bias_sigma * out)


def test_each_update_redraws_both_networks_noise():
    agent, seen = _agent(100), set()
    for _ in range(2):
        agent.learn()
        seen |= {tuple(network.value[0].noise.tolist()) for network in (agent.online, agent.target)}
    assert len(seen) == 4
    state = agent.replay.frames.inputs(agent.replay.stacks[:2])
    quiet = agent.online.eval()(state)
    agent.online.draw_noise(agent.noise)
    assert torch.equal(agent.online(state), quiet)
    assert not torch.equal(agent.online.train()(state), quiet)


def test_the_loss_against_the_textbook_algorithm():
    agent = _agent(130, gamma=0.9)
    replay, support = agent.replay, agent.online.support.numpy()
    online = copy.deepcopy(agent.online)
    rows, losses = agent.learn()
    for ours, theirs in zip(online.buffers(), agent.online.buffers(), strict=True):
        ours.copy_(theirs)

    def odds(network, row):
        return network(replay.frames.inputs(replay.stacks[[row]]))[0].softmax(1).detach().numpy()

    for row, found in zip(rows, losses.tolist(), strict=True):
        later, total, weight = row, 0, 1
        for _ in range(3):
            if replay.usable[later]:
                total += weight * replay.reward[later]
                weight, later = weight * replay.discount[later], (later + 1) % replay.capacity
        wanted, best = np.zeros(52), (odds(online, later) @ support).argmax()
        for atom, mass in zip(support, odds(agent.target, later)[best], strict=True):
            place, rest = divmod((np.clip(total + weight * atom, -10, 10) + 10) / 0.4, 1)
            wanted[int(place) : int(place) + 2] += mass * np.array([1 - rest, rest])
        loss = -wanted[:51] @ np.log(odds(online, row)[replay.action[row]])
        assert found == pytest.approx(loss, rel=1e-4)


def test_a_priority_is_the_root_of_the_loss():
    agent = _agent(131, replay=200)
    learn, lessons = agent.learn, []
    agent.learn = lambda: lessons.append(learn()) or lessons[0]
    agent.step()
    rows, losses = lessons[0]
    assert_allclose(agent.priorities.blocks.ravel()[rows], losses.sqrt(), rtol=1e-5)


@pytest.mark.parametrize("network", ["small", "nature"])
def test_only_complete_returns_are_drawn(network):
    agent = _agent(0, network=network)
    for _ in range(130):
        agent.step()
        replay, drawn = agent.replay, np.flatnonzero(agent.priorities.blocks.ravel())
        pending = (replay.episode == replay.episode[replay.newest]) & (
            replay.position > replay.position[replay.newest] - 3
        )
        assert np.array_equal(drawn, np.flatnonzero(replay.usable & ~pending))
    assert len(agent.curve) == 1
