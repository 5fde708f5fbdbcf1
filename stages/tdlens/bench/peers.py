"""The other side: each peer's own loop, from its package, on our network and recipe."""

import copy
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch

from tdlens.bench.ours import ACTIONS, BATCH, GAME, RAINBOW, RAINBOW_STEPS, Contestant, rate
from tdlens.expert.settings import Rainbow
from tdlens.learning.networks import textbook

_UPDATES = 50
_STATES = 2000


def _atari() -> gymnasium.Env[Any, Any]:
    import ale_py

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    gymnasium.register_envs(ale_py)
    env = gymnasium.make(f"ALE/{GAME}-v5", frameskip=1)
    env = gymnasium.wrappers.AtariPreprocessing(env, noop_max=0)
    return gymnasium.wrappers.FrameStackObservation(gymnasium.wrappers.ClipReward(env, -1, 1), 4)


def _dqn(device: torch.device) -> Any:
    """With a buffer of random play. From here on it updates at each step, and rarely explores."""
    from stable_baselines3 import DQN

    return DQN(
        "CnnPolicy",
        _atari(),
        buffer_size=_STATES,
        learning_starts=_STATES,
        batch_size=BATCH,
        train_freq=1,
        exploration_initial_eps=0.05,
        device=device,
        seed=0,
    ).learn(_STATES)


def _turn(device: torch.device) -> int:
    return _UPDATES * (10 if device.type == "cuda" else 1)


def stable_baselines(device: torch.device) -> Contestant:
    """`DQN.train` alone."""
    return rate(count := _turn(device), partial(_dqn(device).train, count, BATCH))


def stable_baselines_online(device: torch.device) -> Contestant:
    count = _turn(device)
    return rate(count, partial(_dqn(device).learn, count, reset_num_timesteps=False))


def tianshou(device: torch.device) -> Contestant:
    from tianshou.algorithm import RainbowDQN
    from tianshou.algorithm.modelfree.c51 import C51Policy
    from tianshou.algorithm.optim import AdamOptimizerFactory
    from tianshou.data import Collector, PrioritizedVectorReplayBuffer
    from tianshou.env import DummyVectorEnv
    from tianshou.env.atari.atari_network import RainbowNet
    from tianshou.trainer import OffPolicyTrainerParams

    recipe, env = Rainbow.pick(RAINBOW), _atari()
    network = RainbowNet(c=4, h=84, w=84, action_shape=[ACTIONS], noisy_std=recipe.noise)
    agent = RainbowDQN(
        policy=C51Policy(network, env.action_space),
        optim=AdamOptimizerFactory(lr=recipe.lr, eps=recipe.adam_eps),
        gamma=recipe.gamma,
        n_step_return_horizon=recipe.n_step,
        target_update_freq=recipe.target_period // recipe.update_period,
    ).to(device)
    buffer = PrioritizedVectorReplayBuffer(
        recipe.replay,
        1,
        alpha=recipe.priority_exponent,
        beta=recipe.importance_start,
        ignore_obs_next=True,
        save_only_last_obs=True,
        stack_num=4,
    )
    collector: Any = Collector(agent, DummyVectorEnv([lambda: env]), buffer)
    collector.collect(n_step=recipe.warmup, random=True, reset_before_collect=True)
    turn = OffPolicyTrainerParams(
        training_collector=collector,
        max_epochs=1,
        epoch_num_steps=RAINBOW_STEPS,
        collection_step_num_env_steps=recipe.update_period,
        update_step_num_gradient_steps_per_sample=1 / recipe.update_period,
        batch_size=BATCH,
        verbose=False,
        show_progress=False,
    )
    return rate(RAINBOW_STEPS, lambda: agent.create_trainer(turn).run(reset_collectors=False))


def eager(device: torch.device) -> Contestant:
    """A textbook DQN update: stacks on the host, uploaded for each minibatch."""
    q = textbook((4, 84, 84), ACTIONS, "nature").to(device)
    frozen, optimizer = copy.deepcopy(q), torch.optim.Adam(q.parameters(), 1e-4)
    rng = np.random.default_rng(0)
    stacks = rng.integers(256, size=(_STATES + 1, 4, 84, 84), dtype=np.uint8)
    actions, rewards = rng.integers(ACTIONS, size=_STATES), rng.random(_STATES, np.float32)

    def update() -> None:
        rows = rng.integers(_STATES, size=BATCH)
        arrays = (stacks[rows], stacks[rows + 1], actions[rows], rewards[rows])
        now, later, action, reward = (torch.from_numpy(array).to(device) for array in arrays)
        with torch.no_grad():
            target = reward + 0.99 * frozen(later / 255).amax(dim=1)
        optimizer.zero_grad()
        (q(now / 255).gather(1, action[:, None])[:, 0] - target).square().mean().backward()
        optimizer.step()

    return rate(_UPDATES, update, _UPDATES)
