"""One plug-in of each kind, and some that are wrong."""

import gymnasium
import numpy as np
import polars as pl
import torch
from torch import nn

import tdlens


class Sign(torch.optim.Optimizer):
    def __init__(self, weights, lr):
        super().__init__(weights, {"lr": lr})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for weight in group["params"]:
                weight -= group["lr"] * weight.grad.sign()


def noisy(shape, outputs, width=16):
    hidden = nn.Linear(int(np.prod(shape)), width), nn.BatchNorm1d(width), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Dropout(0.3), nn.Linear(width, outputs))


class Largest(tdlens.Probe):
    saved = ("rows",)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.rows = []

    def after(self, update, batch, result):
        self.rows.append({"update": update, "q": float(self.outputs(batch.rows).max())})

    def traces(self):
        return {"largest": pl.DataFrame(self.rows)}


class Corridor(gymnasium.Env):
    """Action 1 moves right and 0 left. Cell 5 pays 1, and ends the episode."""

    action_space, observation_space = gymnasium.spaces.Discrete(2), gymnasium.spaces.Discrete(6)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return 0, {}

    def step(self, action):
        self.cell = max(0, self.cell + 2 * action - 1)
        return self.cell, float(self.cell == 5), self.cell == 5, False, {}


def rightwards(game, actions):
    return lambda state: 1


def three_outputs(shape, outputs):
    return noisy(shape, 3)


def off_the_pad(game, actions):
    return lambda state: actions


class Column(tdlens.Bootstrapped):
    def targets(self, rows):
        return super().targets(rows)[:, None]


class Slip(tdlens.Bootstrapped):
    def targets(self, rows):
        return 1 / 0
