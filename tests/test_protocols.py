"""The probes on a model that is neither the pipeline's nor a Lens's: a critic Q(s, a)."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from tdlens.learning.models import AnyNetwork
from tdlens.learning.objective import Scoring
from tdlens.learning.protocols import Batch, Update, in_step
from tdlens.learning.settings import Learning
from tdlens.probes.registry import Probes, choose
from tdlens.probes.settings import Probing

STEPS, LR = 10, 0.01


class Line:
    """One episode, whose inputs are two numbers of state and one of a continuous action."""

    device, capacity = torch.device("cpu"), STEPS + 1

    def __init__(self):
        self.x = torch.randn(STEPS + 1, 3, generator=torch.manual_seed(0))
        self.position = self.serial = np.arange(STEPS + 1)
        self.usable, self.episode, self.extras = self.position < STEPS, 0 * self.position, {}
        self.reward, self.discount = np.ones(STEPS), np.zeros(STEPS)
        self.mc_return = np.full(STEPS, np.nan)

    def inputs(self, rows):
        return self.x[rows]

    def snapshot(self, rows):
        return self, rows

    def after(self, rows, steps=1):
        return rows + steps

    def neighbours(self, rows, offsets):
        near = (rows[:, None] + offsets) % self.capacity
        return near, in_step(self, rows, near, offsets)


class Critic(Scoring):
    def columns(self, rows):
        return np.zeros_like(rows)

    def next_values(self, rows):
        return np.zeros(len(rows))

    def targets(self, rows):
        return self.td_targets(rows)


def test_gain_rank_and_cosines_of_a_linear_critic_in_closed_form():
    data, layer = Line(), nn.Linear(3, 1, bias=False)
    model = SimpleNamespace(network=AnyNetwork(layer), objective=Critic(data, Learning(), 0))
    vars(model).update(updates=0, reset_at=0, step_sizes=lambda: [torch.full((1, 3), LR)])
    on = {"gain_period": 1, "window": 1, "single_after": 0, "delta": False}
    probes = Probes(choose(model, Probing(**on, gradient_pairs=4, gradient_centres=1), 1))
    errors = (layer(data.x)[:, 0] - 1).detach()
    probes.before(1, batch := Batch(np.array([4]), torch.tensor([4])))
    layer.weight.data -= LR * 2 * errors[4] * data.x[4]
    probes.after(1, batch, Update(*torch.zeros(3)))
    traces = probes.traces()
    wanted = errors**2 - (errors - LR * 2 * errors[4] * data.x @ data.x[4]) ** 2
    for estimator in ("step", "single"):
        gain = traces["gain"].filter(estimator=estimator, scored_by="own")["gain"]
        assert gain.to_list() == pytest.approx(wanted[3:6].tolist(), abs=1e-6)
    assert traces["features"]["srank"].to_list() == [3, 3]
    assert traces["cosine_pairs"]["count"].sum() == 4
