"""DQN on CartPole, with a replay buffer that hides its samples. tdlens adds the marked lines.

python dqn.py --seed 0 && tdlens plot probes/dqn
"""

import argparse
import copy

import gymnasium
import numpy as np
import torch
from replay import Replay
from torch import nn

import tdlens  # added

parser = argparse.ArgumentParser()
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--steps", type=int, default=50_000)
options = parser.parse_args()
seed, steps, warmup, gamma = options.seed, options.steps, 1000, 0.99

torch.manual_seed(seed)
rng, env = np.random.default_rng(seed), gymnasium.make("CartPole-v1")
q = nn.Sequential(nn.Linear(4, 120), nn.ReLU(), nn.Linear(120, 84), nn.ReLU(), nn.Linear(84, 2))
frozen, optimizer = copy.deepcopy(q), torch.optim.Adam(q.parameters(), 5e-4)
replay = Replay(10_000, env, rng)
run = {"label": "DQN", "game": "CartPole-v1", "seed": seed, "folder": f"probes/dqn/{seed}"}
lens = tdlens.Lens(q, optimizer, replay, target=frozen, **run)  # added

state, score = env.reset(seed=seed)[0], 0.0
for step in range(1, steps + 1):
    explore = rng.random() < max(0.05, 1 - 3 * step / steps)
    action = int(rng.integers(2) if explore else q(torch.from_numpy(state)).argmax())
    following, reward, terminated, truncated, _ = env.step(action)
    replay.add(state, action, reward, following, terminated)
    state, score = following, score + reward
    if terminated or truncated:
        lens.log(score=score)  # added
        state, score = env.reset()[0], 0.0

    if step > warmup and step % 4 == 0:
        states, actions, rewards, next_states, dones = replay.sample(128)
        with lens.update():  # added
            with torch.no_grad():
                targets = rewards + gamma * (1 - dones) * frozen(next_states).amax(dim=1)
            loss = (q(states).gather(1, actions)[:, 0] - targets).square().mean()
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    if step % 500 == 0:
        frozen.load_state_dict(q.state_dict())
    if step % 2000 == 0:
        print(step, lens.scalars())  # added

lens.save()  # added
