"""A small training loop that the tests of the Lens share."""

import contextlib
import copy

import numpy as np
import pytest
import torch
from torch import nn

import tdlens

STEPS, GAMMA = 120, 0.5
FEW = {"gain_period": 1, "window": 2, "single_after": 0, "feature_probes": 1, "phases": 1}
FEW |= {"interference_probes": 1, "interference_samples": 6, "gamma": GAMMA, "delta_share": 1.0}
UNREMARKED = pytest.mark.filterwarnings("ignore:tdlens")


def walk(actions=None, shape=(4,)):
    """Four episodes of 30 steps."""
    torch.manual_seed(0)
    path, ends = torch.randn(STEPS + 1, *shape), torch.arange(STEPS) % 30 == 29
    actions = torch.randint(2, (STEPS,)) if actions is None else actions
    return tdlens.Episodes(path[:-1], actions, torch.randn(STEPS), path[1:], ends)


def mlp(outputs=2, inputs=4):
    return nn.Sequential(nn.Linear(inputs, 8), nn.ReLU(), nn.Linear(8, outputs))


def td_losses(model, frozen, data, rows):
    with torch.no_grad():
        later = frozen(data.next_states[rows]).amax(dim=1)
    wanted = data.rewards[rows] + GAMMA * ~data.terminated[rows] * later
    return (model(data.states[rows])[range(len(rows)), data.actions[rows]] - wanted).square()


def descend(optimizer, loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()


class Loop:
    """Q-learning on `walk`. Without a folder it has no Lens."""

    def __init__(self, folder, model, optimizer=None, data=None, frozen=None, **options):
        self.data, self.model = data or walk(), model
        self.frozen = frozen or copy.deepcopy(model).eval()
        self.optimizer = optimizer or torch.optim.SGD(model.parameters(), 0.05)
        options = FEW | {"target": self.frozen, "folder": folder} | options
        self.lens = folder and tdlens.Lens(model, self.optimizer, self.data, **options)

    def block(self, rows):
        return self.lens.update(rows) if self.lens else contextlib.nullcontext()

    def loss(self, rows):
        return td_losses(self.model, self.frozen, self.data, rows).mean()

    def run(self, updates, size=1, start=0, after=lambda: None):
        for update in range(start, start + updates):
            with self.block(rows := np.random.default_rng(update).integers(STEPS, size=size)):
                descend(self.optimizer, self.loss(rows))
                after()
        return self.lens


def own_gain(lens, estimator="step", scored_by="own"):
    """At offset 0, for each probed update."""
    gain = (lens if isinstance(lens, dict) else lens.traces())["gain"]
    return gain.filter(estimator=estimator, scored_by=scored_by, offset=0)["gain"].to_numpy()


def offsets(lens, scored_by="own"):
    gain = lens.traces()["gain"].filter(estimator="step", scored_by=scored_by)
    return gain["offset"].drop_nulls().to_list()
