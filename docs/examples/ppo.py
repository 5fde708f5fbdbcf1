"""PPO on CartPole, with a clipped value loss and no next states. tdlens adds the marked lines.

python ppo.py --seed 0 && tdlens plot probes/ppo
"""

import argparse

import gymnasium
import numpy as np
import torch
from torch import nn
from torch.distributions import Categorical

import tdlens  # added

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=100_000)
options = parser.parse_args()
seed, length, width, gamma, lam = options.seed, 128, 4, 0.99, 0.95


def network(outputs):
    hidden = nn.Linear(4, 64), nn.Tanh(), nn.Linear(64, 64), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(64, outputs))


def play(env, action):
    """The next state, the reward, and whether a new episode has begun."""
    state, reward, terminated, truncated, _ = env.step(action)
    over = terminated or truncated
    return env.reset()[0] if over else state, reward, over


def targets(steps, environments):
    return returns[steps, environments]


def value_loss(predicted, wanted, steps, environments):
    before = values[steps, environments]
    clipped = before + (predicted - before).clamp(-0.2, 0.2)
    return torch.maximum((predicted - wanted) ** 2, (clipped - wanted) ** 2) / 2


torch.manual_seed(seed)
envs, actor, critic = [gymnasium.make("CartPole-v1") for _ in range(width)], network(2), network(1)
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], 1e-3)
states, actions = torch.zeros(length, width, 4), torch.zeros(length, width, dtype=torch.int64)
rewards, starts, returns, values = torch.zeros(4, length, width)
run = {"label": "PPO", "game": "CartPole-v1", "seed": seed, "folder": f"probes/ppo/{seed}"}
episodes = tdlens.Episodes(states, actions, rewards, starts=starts)  # added
lens = tdlens.Lens(critic, optimizer, episodes, targets=targets, loss=value_loss, **run)  # added

first = [env.reset(seed=width * seed + place)[0] for place, env in enumerate(envs)]
state, start = torch.from_numpy(np.stack(first)), torch.ones(width)
for rollout in range(1, options.steps // (length * width) + 1):
    with torch.no_grad():
        for t in range(length):
            states[t], starts[t] = state, start
            actions[t] = Categorical(logits=actor(state)).sample()
            results = zip(*map(play, envs, actions[t].tolist()), strict=True)
            state, rewards[t], start = (torch.tensor(np.array(part)).float() for part in results)
        old, values = Categorical(logits=actor(states)).log_prob(actions), critic(states)[..., 0]
        later, going_on = critic(state)[:, 0], 1 - start
        for t in reversed(range(length)):
            returns[t] = rewards[t] + gamma * going_on * later
            later, going_on = (1 - lam) * values[t] + lam * returns[t], 1 - starts[t]
        advantages = returns - values
        advantages = (advantages - advantages.mean()) / advantages.std()

    for flat in torch.cat([torch.randperm(length * width) for _ in range(4)]).split(128):
        batch = flat // width, flat % width
        with lens.update(*batch, written=rollout * length):  # added
            new = Categorical(logits=actor(states[batch])).log_prob(actions[batch])
            ratio, advantage = (new - old[batch]).exp(), advantages[batch]
            surrogate = torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            losses = value_loss(critic(states[batch])[:, 0], returns[batch], *batch)
            optimizer.zero_grad()
            (losses - surrogate).mean().backward()
            optimizer.step()
    if rollout % 8 == 0:
        print(rollout * length * width, lens.scalars())  # added

lens.save()  # added
