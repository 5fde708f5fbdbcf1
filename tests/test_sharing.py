"""Colleagues, remotes and DVC's own comparisons."""

import json
import shutil

import pytest

import servers
from pages import reports_of
from project import Project, computed
from support import differing
from tdlens.papers.client import CLAIMS


def _pushed(project, url, **options):
    project.run("dvc", "remote", "add", "--default", "shared", url)
    for option in options.items():
        project.run("dvc", "remote", "modify", "shared", *option)
    project.commit()
    project.run("dvc", "push")


def _clone(project, root):
    project.run("git", "clone", "--quiet", ".", str(root))
    return Project(root)


def test_a_colleague_computes_only_what_is_new(project, tmp_path):
    _pushed(project, str(tmp_path / "remote"))
    colleague = _clone(project, tmp_path / "colleague")
    colleague.run("dvc", "pull")
    assert computed(colleague.repro()) == {}
    assert differing(reports_of(project), reports_of(colleague)) == []
    with colleague.params() as params:
        params["sizes"]["tiny"]["seeds"].append(1)
    assert colleague.repro("runs") == {"rollouts": (1, 1), "memorisation": (2, 2)}
    assert "warning" not in colleague.output


def test_traces_alone_redraw_the_figures(project, tmp_path):
    _pushed(project, str(tmp_path / "remote"))
    reader = _clone(project, tmp_path / "reader")
    reader.run("dvc", "pull", "data/tiny/experts", "data/tiny/runs/memorisation")
    assert computed(reader.repro("--allow-missing")) == {}
    assert not (reader.root / "data/tiny/rollouts").exists()
    assert differing(reports_of(project), reports_of(reader)) == []
    assert "2 were not pulled" in reader.run("tdlens", "verify")


@pytest.mark.skipif(not shutil.which("weed"), reason="the S3 test needs SeaweedFS's `weed`")
def test_an_s3_remote_is_asked_before_training_and_pulled_from(project, tmp_path):
    with servers.s3(tmp_path / "s3") as options:
        _pushed(project, "s3://results/tdlens", **options)
        colleague = _clone(project, tmp_path / "colleague")
        colleague.run("dvc", "pull", "data/tiny/experts")
        assert "already holds 1 of the 1 jobs" in colleague.run("tdlens", "rollouts", "tiny")
        colleague.run("dvc", "pull")
    assert differing(project.files("data/tiny"), colleague.files("data/tiny")) == []
    assert computed(colleague.repro("runs")) == {}


def test_an_experiment_shows_in_metrics_and_plots(project):
    project.commit()
    expert = "sizes.tiny.expert.evaluation_episodes=3"
    project.run("dvc", "exp", "run", "-S", expert, "-S", "sizes.tiny.runs.feature_probes=1")
    changes = json.loads(project.run("dvc", "metrics", "diff", "--json", "--all"))
    metrics = changes["data/tiny/summary/metrics.json"]
    assert metrics["expert_score.MsPacman"].keys() >= {"old", "new"}
    assert metrics["claims.not_tested"]["new"] == len(CLAIMS)  # No run of 40 updates has learnt.
    plots = json.loads(project.run("dvc", "plots", "diff", "--json", "--split"))["data"]
    (srank,) = plots["data/tiny/summary/srank.csv"]
    points = srank["anchor_definitions"]["<DVC_METRIC_DATA>"]
    assert [float(p["update"]) for p in points if p["rev"] == "workspace"] == [0, 8, 40]
