"""SAC on Pendulum, with twin critics Q(s, a) and a fixed temperature. tdlens adds the marked lines.

python sac.py --seed 0 && tdlens plot probes/sac
"""

import argparse
import copy

import gymnasium
import numpy as np
import torch
import torch.nn.functional as F
from replay import Replay
from torch import nn

import tdlens  # added

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=10_000)
options = parser.parse_args()
seed, steps, warmup, gamma, temperature = options.seed, options.steps, 1000, 0.99, 0.2


class Critic(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.head = nn.Linear(4, 64), nn.Linear(64, 64), nn.Linear(64, 1)

    def forward(self, states, actions):
        hidden = F.relu(self.first(torch.cat([states, actions], dim=1)))
        return self.head(F.relu(self.second(hidden)))[:, 0]


def act(states):
    """Actions in −1…1, and their log-probabilities."""
    mean, log_spread = actor(states).chunk(2, dim=1)
    normal = torch.distributions.Normal(mean, log_spread.clamp(-5, 2).exp())
    actions = (raw := normal.rsample()).tanh()
    return actions, (normal.log_prob(raw) - (1 + 1e-6 - actions**2).log()).sum(dim=1)


def soft_values(states, pair):
    actions, log_probabilities = act(states)
    return torch.minimum(*(q(states, actions) for q in pair)) - temperature * log_probabilities


def next_values(states):
    return soft_values(states, frozen)


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


torch.manual_seed(seed)
rng, env = np.random.default_rng(seed), gymnasium.make("Pendulum-v1")
actor = nn.Sequential(nn.Linear(3, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
critics = nn.ModuleList([Critic(), Critic()])
frozen = copy.deepcopy(critics)
optimizer, actor_optimizer = (torch.optim.Adam(m.parameters(), 1e-3) for m in (critics, actor))
replay = Replay(100_000, env, rng)
run = {"label": "SAC", "game": "Pendulum-v1", "seed": seed, "folder": f"probes/sac/{seed}"}
run |= {"target": frozen, "next_values": next_values}
lens = tdlens.Lens(critics, optimizer, replay, **run)  # added

state = env.reset(seed=seed)[0]
for step in range(1, steps + 1):
    with torch.no_grad():
        action = act(torch.from_numpy(state)[None])[0][0].numpy()
    following, reward, terminated, truncated, _ = env.step(2 * action)
    replay.add(state, action, reward, following, terminated)
    state = env.reset()[0] if terminated or truncated else following

    if step > warmup:
        states, actions, rewards, next_states, dones = replay.sample(128)
        with lens.update():  # added
            with torch.no_grad():
                targets = rewards + gamma * (1 - dones) * next_values(next_states)
            descend(optimizer, sum(F.mse_loss(q(states, actions), targets) for q in critics))
        descend(actor_optimizer, -soft_values(states, critics).mean())
        with torch.no_grad():
            for old, new in zip(frozen.parameters(), critics.parameters(), strict=True):
                old.lerp_(new, 0.005)
    if step % 1000 == 0:
        print(step, lens.scalars())  # added

lens.save()  # added
