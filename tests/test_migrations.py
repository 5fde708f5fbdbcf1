"""Old records and checkpoints get today's settings and keys, unless their results may be wrong."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import tdlens
from project import RELEASED, ROOT
from small import MAZE, ONLINE
from support import differing, files
from tdlens.fanout.job import pin
from tdlens.keys.code import Source
from tdlens.keys.identity import key_of
from tdlens.migrations import settings as table
from tdlens.migrations.faults import Faults
from tdlens.migrations.records import Migrator
from tdlens.params import load_params
from tdlens.planning import survey
from tdlens.rollouts.settings import RolloutSettings
from tdlens.runs.kinds import OfflineRun
from tdlens.store import packs
from tdlens.store.layout import RECORD, RUNNING
from tdlens.store.records import Record
from tdlens.store.workspace import Workspace


@pytest.mark.parametrize("size", RELEASED)
def test_each_published_record_becomes_that_of_its_job(size):
    home, migrator = ROOT / "published" / size, Migrator()
    packs.unpack(home)
    experts, _, *studies = survey.plans(load_params(home / "params.yaml"))
    for plan in (experts, *studies):
        for task in pin(plan, lambda source: ""):
            settings, old = (
                task.job.settings,
                Record.read(home / plan.store.path(task.job.name, RECORD)),
            )
            new = migrator.migrated(old, settings, task.code)
            assert new.key == key_of(settings.plain(), task.code.digest, old.inputs) != old.key
            assert migrator.migrated(new, settings, task.code) == new
            assert migrator.find(settings, task.code, old.inputs, {old.key: old}.get) is old


@pytest.fixture
def before_momentum(monkeypatch):
    """As if `momentum` had been added after the project's runs were stored, at 0.9."""
    monkeypatch.setattr(table, "_ADDED", [*table._ADDED, {"run": {"momentum": 0.9}}])

    def forget(record):
        settings = {key: value for key, value in record.settings.items() if key != "momentum"}
        return replace(record, settings=settings, key=key_of(settings, record.code, record.inputs))

    return forget


def test_a_record_gets_a_newer_setting_once(small, before_momentum):
    small.study(MAZE | {"optimizer": "momentum"})
    small.run()
    fresh, (path,) = files(Path("data")), Path("data/mine/runs").rglob(RECORD)
    shutil.rmtree(".work")
    before_momentum(Record.read(path)).write(path)
    assert set(tdlens.load_traces("one", "loss", settings=["momentum"])["momentum"]) == {0.9}
    assert small.run() == (0, 1)
    assert differing(fresh, files(Path("data"))) == []

    before_momentum(Record.read(path)).write(path)
    with small.params() as params:
        params["learning"]["momentum"] = 0.5
    with pytest.raises(tdlens.UserError, match="other settings"):
        tdlens.load_traces("one", "loss")
    assert small.run() == (1, 0)


def test_a_checkpoint_outlives_a_newer_setting(small, before_momentum, monkeypatch):
    small.study(ONLINE | {"optimizer": "momentum"})
    tick = Workspace.tick

    def stop_halfway(space, state, done):
        space._due = 0
        tick(space, state, done)
        if hasattr(state, "training") and done >= 0.5:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Workspace, "tick", stop_halfway)
        small.run()
    (task,) = pin(survey.plans(load_params())[2])
    record = Record("", task.job.settings.plain(), {}, task.code.digest, "", {}, {}, {})
    task.folder.rename(RUNNING / before_momentum(record).key)
    assert small.run() == (1, 0)
    assert "Resumed" in small.output
    assert list(RUNNING.iterdir()) == []


def _faults(key, path):
    kind = RolloutSettings if key in ("environment", "expert") else OfflineRun
    return " ".join(Faults(Source()).of(kind.parse({key: path, "seed": 0}), first_release=False))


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
        ("optimizer", "def Own():\n    from random import gauss\n    gauss()", True),
        ("optimizer", "from plugins import other\nOwn = other.Drawing", True),
        ("environment", "class Own:\n    MAZE = np.random.rand(2)", True),
        ("expert", "def Own(w=torch.randn(2)): pass", True),
        # The releases seeded these.
        ("network", CLASS.format("__init__", "self.head = nn.Linear(2, 2)"), False),
        ("optimizer", CLASS.format("step", "torch.randn_like(self.w)"), False),
        ("environment", CLASS.format("step", "np.random.rand()") + "register(Own)", False),
        ("expert", "def Own(): random.random()", False),
        # These draw from no global generator, or never run.
        ("objective", CLASS.format("__init__", "np.random.default_rng(0).integers(2)"), False),
        ("objective", CLASS.format("__init__", "random.Random(0).choice([1])"), False),
        ("optimizer", "def other(): np.random.rand()\ndef Own(): pass", False),
        ("network", "def Own(): pass\nif __name__ == '__main__': torch.randn(2)", False),
    ],
)
def test_a_plug_in_that_may_have_drawn_unseeded_is_corrected(key, text, draws, plugged):
    Path("stages/plugins/own.py").write_text(HEAD + text)
    other = HEAD + CLASS.format("step", "np.random.rand()").replace("Own", "Drawing")
    Path("stages/plugins/other.py").write_text(other)
    assert ("draws" in _faults(key, "plugins.own:Own")) == draws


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
    assert bool(_faults("network", "plugins.own:Own")) == corrected


@pytest.mark.parametrize(
    ("key", "path"),
    [
        ("objective", "plugins.n_step:NStep(n=2)"),
        ("objective", "plugins.hl_gauss:HLGauss"),
        ("optimizer", "plugins.muon:muon"),
        ("optimizer", "torch.optim:AdamW"),
    ],
)
def test_the_runs_of_the_shipped_plug_ins_are_kept(key, path, plugged):
    assert _faults(key, path) == ""
