"""Tianshou's double DQN on CartPole, with three-step targets. tdlens adds the marked lines.

Tianshou hides its optimiser and its minibatch, so two small subclasses show them.

python tianshou_dqn.py --seed 0 && tdlens plot probes/tianshou
"""

import argparse

import gymnasium
import numpy as np
import torch
from tianshou.algorithm import DQN
from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
from tianshou.algorithm.optim import OptimizerFactory
from tianshou.data import Collector, ReplayBuffer
from tianshou.env import DummyVectorEnv
from tianshou.utils.net.common import Net
from tianshou.utils.torch_utils import policy_within_training_step

import tdlens  # added

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=50_000)
options = parser.parse_args()
seed, steps, warmup = options.seed, options.steps, 1000


class Given(OptimizerFactory):
    """Hands Tianshou the optimiser that this script makes."""

    def _create_optimizer_for_params(self, params):
        return optimizer


class Replay(ReplayBuffer):
    """Gives the minibatch that the loop has drawn."""

    def sample(self, batch_size):
        return self[indices], indices


def greedy(states):
    return q(states)[0].argmax(dim=1)


torch.manual_seed(seed)
np.random.seed(seed)  # noqa: NPY002
envs = DummyVectorEnv([lambda: gymnasium.make("CartPole-v1")])
envs.seed(seed)
q = Net(state_shape=4, action_shape=2, hidden_sizes=[64, 64])
optimizer, buffer = torch.optim.Adam(q.parameters(), 1e-3), Replay(10_000)
policy = DiscreteQLearningPolicy(model=q, action_space=envs.action_space[0], eps_training=0.1)
dqn = DQN(policy=policy, optim=Given(), n_step_return_horizon=3, target_update_freq=100)
collector = Collector(dqn, envs, buffer, exploration_noise=True)

with policy_within_training_step(policy):
    collector.collect(n_step=warmup, reset_before_collect=True)  # This makes the buffer's arrays.
    arrays = buffer.obs, buffer.act, buffer.rew, buffer.obs_next  # added
    episodes = tdlens.Episodes(*arrays, buffer.terminated, buffer.truncated)  # added
    run = {"label": "Tianshou DQN", "game": "CartPole-v1", "seed": seed}
    run |= {"policy": greedy, "n_step": 3, "folder": f"probes/tianshou/{seed}"}
    lens = tdlens.Lens(q, optimizer, episodes, target=dqn.model_old, **run)  # added

    while collector.collect_step < steps:
        collector.collect(n_step=4)
        indices = buffer.sample_indices(64)
        with lens.update(indices, written=collector.collect_step):  # added
            dqn.update(buffer, len(indices))
        if collector.collect_step % 2000 == 0:
            print(collector.collect_step, lens.scalars())  # added

lens.save()  # added
