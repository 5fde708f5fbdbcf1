"""A project that a release left behind, under today's code. `released/make.py` wrote it."""

import json
import shutil
import tarfile

import numpy as np
import pytest
from safetensors.numpy import load_file

import tdlens
from project import ROOT, Project, counts
from support import differing

ARCHIVE = ROOT / "tests/released/2520add.tar.xz"
REUSED = {"experts": (0, 2), "rollouts": (0, 2), "done": (0, 7)}


@pytest.fixture
def old(tmp_path):
    """As `tdlens init` made it, with its own `dvc.yaml`."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path / "old", filter="data")
    project = Project(tmp_path / "old")
    project.env["PYTHONPATH"] = str(ROOT / "stages")
    project.run("git", "init", "--quiet")
    return project


@pytest.fixture
def clone(old, tmp_path):
    """The same in a clone, after `git pull`."""
    project = Project.create(tmp_path / "clone")
    for folder in ("data", "stages/plugins"):
        shutil.copytree(old.root / folder, project.root / folder, dirs_exist_ok=True)
    for file in ("params.yaml", "dvc.lock"):
        shutil.copy(old.root / file, project.root)
    return project


def _assert_as_released(project, study):
    facts = json.loads((project.root / "expected.json").read_text())
    gain = tdlens.load_traces(study, project=project.root).filter(game="Pole")
    runs = {name: run for name, run in facts["runs"].items() if name.startswith(f"{study}/")}
    assert {f"{study}/{name}" for name in gain["run"]} == runs.keys()
    for name, wanted in runs.items():
        run = name.partition("/")[2]
        scale = np.abs(wanted["gain"]).max()
        assert gain.filter(run=run)["gain"].to_list() == pytest.approx(
            wanted["gain"], abs=2e-3 * scale
        )
        network = tdlens.load_network(study, run, project=project.root)
        outputs = network(np.array(facts["state"], np.float32))[0].tolist()
        assert outputs == pytest.approx(wanted["outputs"], abs=1e-5)


def test_traces_and_networks_load_as_before(old):
    _assert_as_released(old, "done")


@pytest.mark.parametrize("made_by", ["old", "clone"])
@pytest.mark.slow
def test_an_upgrade_computes_nothing(made_by, request):
    project = request.getfixturevalue(made_by)
    before = project.files("data/tiny")
    assert project.repro() == REUSED
    assert (project.root / "reports/tiny/done/done_gain.png").exists()
    changed = differing(before, project.files("data/tiny"))
    assert [name for name in changed if not name.startswith("summary")] == []


def test_checkpoints_resume(old):
    assert counts(old.runs("paused") + old.run("tdlens", "experts", "more")) == {
        "paused": (3, 0),
        "experts": (1, 0),
    }
    assert ["Resumed" in log.read_text() for log in old.root.glob(".work/logs/*")] == [True] * 4
    _assert_as_released(old, "paused")
    bias = load_file(old.root / "data/more/experts/Pole/weights.safetensors")["value.2.bias"]
    wanted = json.loads((old.root / "expected.json").read_text())["expert"]
    assert bias.tolist() == pytest.approx(wanted, abs=1e-5)


@pytest.mark.slow
def test_a_users_own_edits_still_recompute(clone):
    (clone.root / "stages/plugins/data/scale.txt").write_text("3")
    assert counts(clone.runs("done")) == {"done": (3, 4)}
    clone.replace("stages/tdlens/learning/objective.py", "error.square()", "error.square() / 2")
    output = clone.runs("done")
    assert counts(output) == {"done": (6, 1)}
    assert "computing 6 again, because tdlens.learning.objective changed" in output
