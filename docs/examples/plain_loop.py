"""DQN on CartPole in one file, with tdlens's probes. The added lines are marked.

python plain_loop.py --seed 0 && tdlens plot probes
"""

import argparse
import copy

import gymnasium
import numpy as np
import torch
from torch import nn

import tdlens  # added

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=10_000)
options = parser.parse_args()
seed, steps, warmup, capacity, gamma = options.seed, options.steps, 500, 5000, 0.99

torch.manual_seed(seed)
rng, env = np.random.default_rng(seed), gymnasium.make("CartPole-v1")
q = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
frozen, optimizer = copy.deepcopy(q), torch.optim.Adam(q.parameters(), 1e-3)
states, next_states = torch.zeros(2, capacity, 4)
rewards, terminated, truncated = torch.zeros(3, capacity)
actions = torch.zeros(capacity, dtype=torch.int64)

episodes = tdlens.Episodes(states, actions, rewards, next_states, terminated, truncated)  # added
lens = tdlens.Lens(  # added
    q,
    optimizer,
    episodes,
    target=frozen,
    updates=steps - warmup,
    label="Plain loop",
    game="CartPole-v1",
    seed=seed,
    folder=f"probes/{seed}",
)

state = env.reset(seed=seed)[0]
for step in range(steps):
    slot = step % capacity
    states[slot] = torch.from_numpy(state)
    explore = rng.random() < max(0.05, 1 - 4 * step / steps)
    actions[slot] = action = int(rng.integers(2) if explore else q(states[slot]).argmax())
    state, rewards[slot], terminated[slot], truncated[slot], _ = env.step(action)
    next_states[slot] = torch.from_numpy(state)
    if terminated[slot] or truncated[slot]:
        state = env.reset()[0]
    if step >= warmup:
        batch = rng.integers(min(step + 1, capacity), size=32)
        with lens.update(batch, written=step + 1):  # added
            later = frozen(next_states[batch]).amax(dim=1).detach()
            targets = rewards[batch] + gamma * (1 - terminated[batch]) * later
            loss = (q(states[batch])[range(32), actions[batch]] - targets).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    if step % 200 == 0:
        frozen.load_state_dict(q.state_dict())

print(lens.save())  # added
