"""A key covers the code that a plug-in imports, wherever that lies."""

from pathlib import Path

import pytest

from project import Project
from small import MAZE, Small
from tdlens.keys.code import Source
from tdlens.keys.helpers import helpers
from tdlens.keys.identity import Identities
from tdlens.planning.survey import KINDS

HELPER = (
    "from torch import nn\n"
    "def make(shape, outputs):\n"
    "    return nn.Sequential(nn.Linear(shape[0], {0}), nn.ReLU(), nn.Linear({0}, outputs))\n"
)


def _key(path="plugins.own:make"):
    return Identities().of(KINDS["gridworld"].parse({"network": path})).digest


def _write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def _install(site, name, version, text="", requires=()):
    """As pip leaves a package."""
    for old in site.glob(f"{name}-*.dist-info"):
        old.rename(site / f"{name}-{version}.dist-info")
    lines = [f"Name: {name}", f"Version: {version}", *(f"Requires-Dist: {r}" for r in requires)]
    _write(site / f"{name}-{version}.dist-info/METADATA", "\n".join(lines))
    _write(site / f"{name}-{version}.dist-info/RECORD", f"{name}/__init__.py,,\n{name}/deep.py,,\n")
    _write(site / name / "__init__.py", "")
    _write(site / name / "deep.py", text)


@pytest.fixture
def site(plugged, monkeypatch):
    (folder := plugged / "site").mkdir()
    monkeypatch.syspath_prepend(folder)
    return folder


@pytest.mark.parametrize(
    ("plugin", "helper"),
    [
        ("from helper import make", "stages/helper.py"),
        ("def make():\n    import helper", "site/helper.py"),
        ("import between", "stages/lab/inner/helper.py"),
        ("from lab.inner import helper", "site/lab/inner/helper.py"),
        ("import sys\nsys.path.insert(0, 'far')\nimport helper", "far/helper.py"),
        ("import sys\nsys.path.append('far')\ndef make():\n    import helper", "far/helper.py"),
        ("import importlib\ndef make():\n    importlib.import_module('helper')", "site/helper.py"),
        ("import importlib\nimportlib.import_module('hel' + 'per')", "stages/helper.py"),
        ("import runpy\nrunpy.run_path('far/helper.py')", "far/helper.py"),
    ],
)
def test_a_helper_counts_by_its_code(plugin, helper, site):
    _write("stages/plugins/own.py", plugin)
    _write("stages/between.py", "import lab.inner.helper")

    def key(path, text):
        _write(path, text)
        return _key()

    first = key(helper, "x = 1")
    assert key(helper, "x = 1  # one") == key(Path(helper).with_name("unused.py"), "") == first
    assert key(helper, "x = 22") != first


@pytest.mark.parametrize("named", ["plugins.own:make", "nets:make"])
def test_an_installed_package_counts_with_what_it_requires(named, site):
    _write("stages/plugins/own.py", "from nets import make")
    needs = ("torch>=2", "blocks (>=1)", "plots; extra == 'docs'")
    for name in ("blocks", "plots", "torch"):
        _install(site, name, "1.0")

    def key(*package):
        _install(site, *package)
        return _key(named)

    first = key("nets", "1.0", "", needs)
    assert key("torch", "2.0", "x = 1") == key("plots", "2.0") == first
    later = [key("nets", "1.1", "", needs), key("nets", "1.1", "x = 1", needs), key("blocks", "2")]
    assert len({first, *later}) == 4


def test_pythons_library_and_our_own_are_no_helpers(plugged):
    names = "os.path, numpy, torch.nn, scipy.stats, cv2, PIL, gymnasium, polars, tdlens, absent"
    _write("stages/plugins/own.py", f"import {names}\nfrom . import muon")
    assert helpers(Source(), ["plugins.own", "torch.optim"]) == {}


@pytest.mark.slow
@pytest.mark.parametrize("made_by", ["clone", "init"])
def test_dvc_notices_an_edited_helper(made_by, tmp_path, monkeypatch, capsys):
    project = clone = Project.create(tmp_path / "clone")
    if made_by == "init":
        clone.run("tdlens", "init", "../mine")
        project = Project(tmp_path / "mine")
    project.env["PYTHONPATH"] = f"{clone.env['PYTHONPATH']}:{tmp_path / 'lab'}"
    monkeypatch.chdir(project.root)
    tiny = Small(capsys)
    tiny.study(MAZE | {"network": "plugins.own:make"}, games=["Pong"])
    tiny.write("plugins/own.py", "from helper import make")
    with tiny.params() as params:
        params["atari"]["max_frames"] = 40
    _write(tmp_path / "lab/helper.py", HELPER.format(8))
    assert project.repro("runs")["one"] == (1, 0)
    assert project.repro("runs") == {}
    _write(tmp_path / "lab/helper.py", HELPER.format(16))
    assert project.repro("runs")["one"] == (1, 0)
    if made_by == "clone":
        tiny.write("plugins/own.py", HELPER.format(8))
        project.repro("check")
        assert "up to date" in project.run("dvc", "status", "check")
        assert "imports" not in project.run("dvc", "stage", "list", "--name-only")
