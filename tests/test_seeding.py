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
from tdlens.keys.code import Source
from tdlens.keys.traits import plugin_traits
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


HEAD = "import random\nimport numpy as np\nimport torch\nfrom torch import nn\n"
CLASS = "class Own(Base):\n    def {}(self):\n        {}\n"


@pytest.mark.parametrize(
    ("key", "text", "draws"),
    [
        ("optimizer", CLASS.format("step", "np.random.randn()"), True),
        ("probe", CLASS.format("after", "random.choice([1])"), True),
        ("optimizer", "from numpy.random import rand as r\ndef f(): r()\ndef Own(): f()", True),
        ("optimizer", "from numpy.random import *\ndef Own(): rand()", True),
        ("optimizer", "from .other import Drawing as Own", True),
        ("optimizer", "from plugins import other\nclass Own(other.Drawing): pass", True),
        ("network", CLASS.format("__init__", "self.w = torch.randn(2)"), True),
        ("network", CLASS.format("__init__", "self.f()\n    def f(self): self.w.normal_()"), True),
        ("objective", CLASS.format("__init__", "self.fixed = nn.Linear(2, 2)"), True),
        ("environment", "MAZE = np.random.rand(2)\nclass Own: pass", True),
        ("probe", "W = torch.rand(2)\nclass Own: pass", True),
        # The first releases seeded these.
        ("network", CLASS.format("__init__", "self.head = nn.Linear(2, 2)"), False),
        ("network", CLASS.format("forward", "torch.randn(2)"), False),
        ("optimizer", CLASS.format("step", "torch.randn_like(self.w)"), False),
        ("environment", CLASS.format("step", "np.random.rand()") + "register(Own)", False),
        ("expert", "def Own(): random.random()", False),
        # These draw from no global generator, or never run.
        ("objective", CLASS.format("__init__", "np.random.default_rng(0).random()"), False),
        ("objective", CLASS.format("__init__", "random.Random(0).random()"), False),
        ("optimizer", "def other(): np.random.rand()\ndef Own(): pass", False),
        ("network", "def Own(): pass\nif __name__ == '__main__': torch.randn(2)", False),
    ],
)
def test_only_a_plug_in_that_drew_unseeded_is_corrected(key, text, draws, plugged):
    Path("stages/plugins/own.py").write_text(HEAD + text)
    other = HEAD + CLASS.format("step", "np.random.rand()").replace("Own", "Drawing")
    Path("stages/plugins/other.py").write_text(other)
    wanted = {f"own_{key}"} | ({"draws"} if draws else set())
    assert plugin_traits(Source(), {key: "plugins.own:Own"}).keys() - {"wired"} == wanted


@pytest.mark.parametrize(
    ("body", "corrected"),
    [
        ("nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2))", False),
        ("nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 2))", True),
        ("nn.Sequential(nn.Conv2d(2, 4, 1), nn.ReLU(), nn.Flatten(), nn.Linear(4, 2))", True),
        ("nn.Sequential(nn.Linear(2, 4), nn.ReLU(), Streams(), nn.Linear(4, 2))", True),
    ],
)
def test_a_plain_chain_of_layers_was_always_measured_whole(body, corrected, plugged):
    Path("stages/plugins/own.py").write_text(f"{HEAD}def Own(shape, outputs): return {body}")
    assert ("wired" in plugin_traits(Source(), {"network": "plugins.own:Own"})) == corrected


@pytest.mark.parametrize(
    "own",
    [
        {"objective": "plugins.n_step:NStep(n=2)"},
        {"objective": "plugins.hl_gauss:HLGauss"},
        {"optimizer": "plugins.muon:muon"},
        {"optimizer": "torch.optim:AdamW"},
    ],
)
def test_the_shipped_plug_ins_draw_nothing(own, plugged):
    assert [*plugin_traits(Source(), own)] == [f"own_{key}" for key in own]
