"""Networks that compute one function in several ways, and some that compute no one function."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


class Streams(nn.Module):
    """Duelling. Of its 8 + 4 + 6 units, 4 of the first layer's never fire."""

    def __init__(self, shape, outputs, bend="module", value_last=False):
        super().__init__()
        self.first, self.value_last = nn.Linear(shape[0], 8), value_last
        self.bend = {"module": nn.ReLU(), "function": F.relu, "unknown": torch.sin}[bend]
        self.value, self.advantage = (
            nn.Sequential(nn.Linear(8, width), nn.ReLU(), nn.Linear(width, n))
            for width, n in ((4, 1), (6, outputs))
        )
        self.first.bias.data = torch.tensor([-100.0, 3.0]).repeat(4)
        self.value[0].bias.data[:] = self.advantage[0].bias.data[:] = 10

    def forward(self, x):
        x = self.bend(self.first(x))
        if self.value_last:
            return self.advantage(x) + self.value(x)
        return self.value(x) + self.advantage(x)


class Residual(nn.Module):
    """Half of its 12 units never fire."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.first, self.head = nn.Linear(shape[0], 8), nn.Linear(8, outputs)
        self.path = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 12), nn.ReLU(), nn.Linear(12, 8))
        self.path[1].bias.data = torch.tensor([-100.0, 3.0]).repeat(6)

    def forward(self, x):
        x = self.first(x)
        return self.head(x + self.path(x))


def convolution_last(shape, outputs):
    layers = nn.Linear(shape[0], 8), nn.ReLU(), nn.Unflatten(1, (1, 8)), nn.Conv1d(1, outputs, 8)
    return nn.Sequential(*layers, nn.Flatten())


class Shaky(nn.Module):
    """Its head starts at zero, which hides its `flaw` until it has learnt."""

    def __init__(self, shape, outputs, flaw):
        super().__init__()
        self.flaw, self.rng = flaw, np.random.default_rng(0)
        self.first, self.head = nn.Linear(shape[0], 8), nn.Linear(8, outputs)
        nn.init.zeros_(self.head.weight)
        self.register_buffer("shift", torch.zeros(8))

    def forward(self, x):
        x = self.first(x)
        if self.flaw == "dropout":
            x = F.dropout(x, 0.1)
        elif self.flaw == "numpy":
            x = x + 0.1 * self.rng.random()
        elif self.flaw == "running mean":
            self.shift.lerp_(-x.detach().mean(dim=0), 0.1)
        elif self.flaw == "batch mean":
            x = x - x.mean(dim=0)
        elif self.flaw == "kept noise" and self.training:
            self.shift.normal_()
        return self.head(x + self.shift)


def careful(shape, outputs):
    """Noise and statistics, but only in training."""
    layers = nn.Linear(shape[0], 8), nn.Dropout(0.3), nn.BatchNorm1d(8), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(8, outputs))
