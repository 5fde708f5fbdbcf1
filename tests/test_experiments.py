"""Finished work under DVC's experiments, checkouts and branches."""

import os
import shutil
import signal
import subprocess
from contextlib import chdir

import polars as pl
import pytest

from project import ROOT, computed, counts, wait_until
from support import differing
from tdlens.commands.project import clean
from tdlens.errors import UserError
from tdlens.fanout.stage import work_lock
from tdlens.store.layout import RUNNING

LOSS = ("stages/tdlens/learning/objective.py", "error.square()", "2 * error.square()")
TRACE = "data/tiny/runs/memorisation/MsPacman_q_learning_adam_gain_period=0_seed0/loss.parquet"


def _losses(project):
    return pl.read_parquet(project.root / TRACE)["loss"].to_list()


def test_a_queued_experiment_runs_its_own_code(project):
    project.commit()
    before = _losses(project)
    project.replace(*LOSS)
    project.run("dvc", "exp", "run", "--queue", "--name", "doubled", "runs")
    project.run("git", "checkout", "stages")
    project.run("dvc", "queue", "start")
    wait_until(lambda: "Success" in project.run("dvc", "queue", "status"))
    wait_until(lambda: not project.processes())
    assert _losses(project) == before
    project.run("dvc", "exp", "apply", "doubled")
    # Adam's steps barely depend on the loss's scale.
    assert _losses(project) == pytest.approx([2 * loss for loss in before], rel=0.1)
    assert counts(project.runs("memorisation")) == {"memorisation": (0, 2)}


def test_another_copy_of_the_project_runs_its_own_code(project, finished):
    project.env["PYTHONPATH"] = str(finished.root / "stages")
    project.replace("stages/tdlens/commands/stages.py", "is valid", "is sound")
    assert "params.yaml is sound" in project.run("tdlens", "check")


def _interrupt(project, *command):
    """Break a command off once the classifier has finished, and Q-learning waits."""
    block = {"objective": ["random_labels", "q_learning"], "probe": "plugins.meddler:Meddler"}
    project.study(block | {"gain_period": 0}, name="memorisation")
    project.env["MEDDLE"] = str(order := project.root.with_name("meddle"))
    order.write_text("wait")
    with project.params() as params:
        params["execution"]["workers"] = 2
    project.commit()
    finished = project.root / ".work/finished"
    shutil.rmtree(finished, ignore_errors=True)
    process = project.start(*command)
    wait_until(order.with_name("meddling").exists)
    # The two that the new study has replaced, and the classifier.
    wait_until(lambda: len(list(finished.glob("*/record.json"))) == 3)
    os.killpg(process.pid, signal.SIGINT)
    process.communicate()
    order.unlink()


@pytest.mark.parametrize("options", [[], ["--temp"]])
def test_a_retried_experiment_keeps_its_finished_runs(project, options):
    _interrupt(project, *(command := ["dvc", "exp", "run", *options, "runs"]))
    project.run("dvc", "checkout", "--force")
    assert counts(project.run(*command))["memorisation"] == (1, 1)


def test_clean_is_refused_while_any_experiment_works(tmp_path, monkeypatch):
    """The copies lie where DVC puts them. Two of them, and the workspace, may work at once."""
    shutil.copy(ROOT / "params.yaml", tmp_path)
    monkeypatch.setenv("DVC_ROOT", str(tmp_path))

    def refused():
        with chdir(tmp_path), pytest.raises(UserError, match="A DVC experiment is using"):
            clean(yes=True)

    first, second = (tmp_path / ".dvc/tmp/exps" / name for name in "ab")
    for copy in (first, second):
        copy.mkdir(parents=True)
    with chdir(first), work_lock():
        (RUNNING / "checkpoint").write_text("work")
        with chdir(second), work_lock():
            refused()
        refused()
        with chdir(tmp_path), work_lock():
            assert (RUNNING / "checkpoint").exists()
    with chdir(tmp_path):
        clean(yes=True)
        assert not RUNNING.exists()


def test_the_work_folder_lets_go_of_what_dvc_has_recorded(project):
    assert project.files(".work/finished") == {}
    project.study({"objective": "sarsa", "gain_period": 0})
    project.runs()
    shutil.rmtree(project.root / "data/tiny/runs/mine")
    assert counts(project.runs()) == {"mine": (0, 1)}


def test_a_branch_with_another_size_costs_nothing_on_return(project):
    before = project.files("data/tiny")
    project.commit()
    project.run("git", "switch", "--quiet", "--create", "other")
    project.replace("params.yaml", "size: tiny", "size: quick")
    (project.root / "dvc.lock").unlink()
    project.commit()
    project.run("dvc", "checkout", "--allow-missing")
    # DVC removes only what it has linked in this very folder.
    shutil.rmtree(project.root / "data/tiny", ignore_errors=True)
    project.run("git", "switch", "--quiet", "-")
    assert computed(project.repro()) == {}
    assert differing(before, project.files("data/tiny")) == []


def test_a_repro_changes_no_file_that_a_release_may_change():
    if not (ROOT / ".git").exists():
        pytest.skip("not a clone")
    written = ["dvc.lock", "reports/quick", "data/quick", "data/.checked/stamp"]
    assert subprocess.check_output(["git", "ls-files", *written], cwd=ROOT) == b""


@pytest.mark.parametrize("name", ["a;touch MARK", "a'$(touch MARK)'"])
def test_a_studys_name_stays_text(project, name):
    project.study({}, name=name)
    # `check` would refuse the name, so stand in for it: DVC must get as far as the shell.
    (project.root / f"data/.checked/tiny/runs/{name}.json").write_text("{}")
    output = project.run("dvc", "repro", "--single-item", "runs", fails=True)
    assert "error: params.yaml" in output
    assert not list(project.root.glob("MARK*"))
