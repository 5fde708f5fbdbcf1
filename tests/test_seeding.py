"""Whatever a plug-in draws from Python, NumPy or torch follows from its job's seed."""

import random
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import tdlens
from small import MAZE, ONLINE
from support import differing, files
from tdlens.store.workspace import Workspace

DRAWING = """
import random

import numpy as np
import polars as pl
import torch
from torch import nn

import tdlens


def draws():
    return [random.gauss(0, 1), float(np.random.randn()), float(torch.randn(()))]


ON_IMPORT = draws()


class Net(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.built = draws()
        self.head = nn.Linear(shape[0], outputs)

    def forward(self, x):
        noise = sum(draws()) if self.training else 0
        return self.head(x + sum(ON_IMPORT + self.built) + noise)


class Noisy(tdlens.Bootstrapped):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.built = draws()


class Seen(tdlens.Probe):
    def traces(self):
        network = self.learner.network
        drawn = [*ON_IMPORT, *network.model.built, *self.objective.built, *draws()]
        output = network(torch.zeros(1, *self.data.state_shape))[0, 0].item()
        return {"seen": pl.DataFrame({"place": range(12), "drawn": drawn, "output": output})}
"""
OWN = {"network": "plugins.own:Net", "objective": "plugins.own:Noisy", "probe": "plugins.own:Seen"}


def _forget():
    for folder in ("data", ".work"):
        shutil.rmtree(folder)
    random.seed()
    np.random.seed()  # noqa: NPY002
    torch.seed()


def test_each_seed_draws_its_own_numbers_and_the_same_again(small):
    small.write("plugins/own.py", DRAWING)
    small.study(MAZE | OWN, seeds=[0, 1, 2])
    small.run()
    seen, first = tdlens.load_traces("one", "seen"), files(Path("data"))
    assert seen["drawn"].n_unique() == 3 * 12
    for run, output in seen.filter(place=0).select("run", "output").rows():
        assert tdlens.load_network("one", run)(np.zeros((1, 8), np.float32))[0, 0] == output
    _forget()
    small.run()
    assert differing(first, files(Path("data"))) == []


@pytest.mark.parametrize("block", [MAZE, ONLINE], ids=["offline", "online"])
def test_a_resumed_job_goes_on_with_the_same_draws(block, small, monkeypatch):
    small.write("plugins/own.py", DRAWING)
    small.study(block | OWN)
    small.run()
    whole, tick = files(Path("data")), Workspace.tick

    def stop_halfway(space, state, done):
        space._due = 0
        tick(space, state, done)
        if hasattr(state, "training") and done >= 0.5:
            raise KeyboardInterrupt

    _forget()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Workspace, "tick", stop_halfway)
        small.run()
    small.run()
    assert "Resumed" in small.output
    assert differing(whole, files(Path("data"))) == []
