"""A replay buffer for the examples, with the habits of Stable-Baselines3's and CleanRL's.

It has an axis for environments, stores actions with a further one, and does not say which steps it
has sampled. It knows nothing of tdlens.
"""

import numpy as np
import torch


class Replay:
    def __init__(self, size, env, rng):
        self.rng, self.pos, self.full = rng, 0, False
        shape, space = (size, 1, *env.observation_space.shape), env.action_space
        self.observations, self.next_observations = np.zeros((2, *shape), np.float32)
        self.actions = np.zeros((size, 1, *(space.shape or [1])), space.dtype)
        self.rewards, self.dones = np.zeros((2, size, 1), np.float32)

    def _arrays(self):
        return self.observations, self.actions, self.rewards, self.next_observations, self.dones

    def add(self, *step):
        """A state, its action and reward, the next state, and whether that one is terminal."""
        for array, value in zip(self._arrays(), step, strict=True):
            array[self.pos] = value
        self.pos = (self.pos + 1) % len(self.rewards)
        self.full |= self.pos == 0

    def sample(self, count):
        steps = self.rng.integers(len(self.rewards) if self.full else self.pos, size=count)
        return [torch.from_numpy(array[steps, 0]) for array in self._arrays()]
