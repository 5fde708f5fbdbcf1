"""Environments with the habits that real ones have."""

import random

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch import nn


class Showing(gymnasium.Env):
    action_space, observation_space = spaces.Discrete(2), spaces.Box(-9, 9, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.look(), {}

    def step(self, action):
        self.steps += 1
        return self.look(), 0.0, self.steps == 3, False, {}


class Drifting(Showing):
    def __init__(self, source="numpy"):
        self.draw = {
            "numpy": np.random.randn,
            "python": random.random,
            "torch": lambda: float(torch.rand(())),
            "entropy": lambda: np.random.default_rng().random(),
        }[source]

    def look(self):
        return np.array([self.draw()], np.float32)


class Remembering(Showing):
    """Shows the last action, even that of the episode before."""

    last = 0

    def step(self, action):
        self.last = action
        return super().step(action)

    def look(self):
        return np.array([self.last], np.float32)


class Door(Showing):
    """Minigrid's codes: kind, colour and state. A `wall` of 200 makes it a picture."""

    observation_space = spaces.Box(0, 255, (7, 6, 3), np.uint8)

    def __init__(self, wall=1):
        self.wall = wall

    def look(self):
        grid = np.zeros((7, 6, 3), np.uint8)
        grid[..., 0] = self.wall
        grid[3, 2] = 4, 4, self.steps
        return grid


class Words(spaces.Space):
    def contains(self, x):
        return isinstance(x, str)


class Mission(Door):
    observation_space = spaces.Dict(image=Door.observation_space, mission=Words())

    def look(self):
        return {"image": super().look(), "mission": "open the door"}


class Lamps(Showing):
    observation_space = spaces.Box(0, 1, (4, 5, 2), bool)

    def look(self):
        return np.arange(40).reshape(4, 5, 2) == self.steps


class Match(gymnasium.Env):
    """Pays 1 for naming the side that it shows, and 0.1 for the other. It never ends."""

    action_space, observation_space = spaces.Discrete(2), spaces.Box(0, 1, (2,))

    def look(self):
        self.side = int(self.np_random.integers(2))
        return np.eye(2, dtype=np.float32)[self.side]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.look(), {}

    def step(self, action):
        reward = 1.0 if action == self.side else 0.1
        return self.look(), reward, False, False, {}


def car():
    return gymnasium.make("MountainCar-v0")


class Seeing(nn.Linear):
    def __init__(self, shape, outputs):
        super().__init__(int(np.prod(shape)), outputs)

    def forward(self, x):
        self.seen = x
        return super().forward(x.flatten(1))


gymnasium.registry.pop("Lamps-v0", None)
gymnasium.register("Lamps-v0", Lamps, max_episode_steps=2)
