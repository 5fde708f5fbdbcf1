"""A project that each release left behind, under today's code. `released/make.py` wrote them."""

import json
import shutil
import tarfile

import numpy as np
import pytest
from safetensors.numpy import load_file

import tdlens
from project import ROOT, Project, counts
from support import differing

FIRST, SECOND = RELEASES = "2520add", "fcf6812"
REUSED = {
    FIRST: {"experts": (0, 2), "rollouts": (0, 2), "done": (0, 7)},
    SECOND: {"experts": (0, 2), "rollouts": (0, 4), "done": (0, 7)},
}


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param


@pytest.fixture
def old(release, tmp_path):
    """As `tdlens init` made it, with its own `dvc.yaml`."""
    with tarfile.open(ROOT / f"tests/released/{release}.tar.xz") as archive:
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


def _keep_old_defaults(project):
    """The first release had neither key. The second wrote both."""
    params = json.loads((project.root / "params.yaml").read_text())
    params["rollouts"].setdefault("held_out", 0)
    params["online"].setdefault("evaluate_untrained", False)
    (project.root / "params.yaml").write_text(json.dumps(params))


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
def test_an_upgrade_computes_nothing(made_by, release, request):
    _keep_old_defaults(project := request.getfixturevalue(made_by))
    before = project.files("data/tiny")
    assert project.repro() == REUSED[release]
    assert (project.root / "reports/tiny/done/done_gain.png").exists()
    changed = differing(before, project.files("data/tiny"))
    assert [name for name in changed if not name.startswith("summary") and "json" not in name] == []
    migrated = project.files("data/tiny")
    assert counts(project.runs("done")) == {"done": (0, 7)}
    assert differing(migrated, project.files("data/tiny")) == []


def _stages(old):
    """The stages that fan out, in one process."""
    script = "from tdlens.commands.stages import *; experts('tiny'); rollouts('tiny')"
    return old.run("python", "-c", f"{script}; runs('tiny', 'done')")


@pytest.mark.slow
def test_jobs_are_found_on_a_remote_and_in_the_cache(old, release, tmp_path):
    _keep_old_defaults(old)
    old.run("tdlens", "stamp")
    old.run("dvc", "remote", "add", "--default", "shelf", str(tmp_path / "shelf"))
    old.run("dvc", "commit", "--force", "experts", "rollouts", "runs")
    old.run("dvc", "push", "experts", "rollouts", "runs")
    for folder in ("data/tiny", ".dvc/cache"):
        shutil.rmtree(old.root / folder)
    script = (
        "from tdlens.fanout import job, remote; from tdlens.params import load_params;"
        "from tdlens.planning.experts import plan; experts = plan(load_params(), 'tiny');"
        "remote.warn_if_pushed(experts, job.pin(experts))"
    )
    assert "already holds 2 of the 2 jobs" in old.run("python", "-c", script)
    old.run("dvc", "fetch", "experts", "rollouts", "runs")
    assert counts(_stages(old)) == REUSED[release]
    _assert_as_released(old, "done")


def test_a_plug_in_that_was_edited_before_the_upgrade_is_noticed(old):
    old.replace("stages/plugins/own.py", "scale * self", "2 * scale * self")
    with pytest.raises(tdlens.UserError, match="their plug-ins, or the code that they run"):
        tdlens.load_traces("done", project=old.root)


@pytest.mark.slow
@pytest.mark.parametrize("release", [FIRST])
def test_a_missing_key_brings_its_control_and_changes_no_weight(old):
    before = old.files("data/tiny/weights")
    assert old.repro("runs") == {"experts": (0, 2), "rollouts": (2, 2), "done": (6, 1)}
    assert "computing 5 again, because they lack held-out episodes" in old.output
    assert "computing 1 again, because they lack the score of their untrained" in old.output
    assert 0 in tdlens.load_traces("done", "evaluations", project=old.root)["update"]
    for name in differing(before, old.files("data/tiny/weights")):
        (old.root / "released").write_bytes(before[name])
        released = load_file(old.root / "released")
        for key, weight in load_file(old.root / "data/tiny/weights" / name).items():
            assert weight == pytest.approx(released[key], abs=1e-4)


@pytest.mark.parametrize("release", [SECOND])
def test_only_plug_ins_that_drew_or_have_a_helper_are_computed_again(old):
    with pytest.warns(UserWarning, match="out of date"):
        _assert_as_released(old, "loose")
    output = old.runs("loose")
    assert counts(output) == {"loose": (2, 1)}
    assert "computing 1 again, because a plug-in's draws" in output
    assert "computing 1 again, because their keys now cover what their plug-ins import" in output


def test_checkpoints_resume(old):
    _keep_old_defaults(old)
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
@pytest.mark.parametrize("release", [SECOND])
def test_a_users_own_edits_still_recompute(clone):
    (clone.root / "stages/plugins/data/scale.txt").write_text("3")
    assert counts(clone.runs("done")) == {"done": (3, 4)}
    clone.replace("stages/tdlens/learning/objective.py", "error.square()", "error.square() / 2")
    output = clone.runs("done")
    assert counts(output) == {"done": (6, 1)}
    assert "computing 6 again, because tdlens.learning.objective changed" in output
