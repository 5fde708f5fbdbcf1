"""The Slurm backend, on a real cluster of one node whose arrays hold two jobs."""

import os
import shutil
import signal

import pytest

import servers
from project import counts, wait_until
from support import differing

MISSING = [program for program in servers.SLURM_PROGRAMS if not shutil.which(program)]
pytestmark = [
    pytest.mark.skipif(bool(MISSING), reason=f"Slurm's tests need {', '.join(MISSING)}"),
    pytest.mark.skipif(os.geteuid() != 0, reason="only root can start Slurm"),
    pytest.mark.xdist_group("slurm"),
]


@pytest.fixture(scope="module")
def cluster():
    with servers.slurm() as prefix:
        yield prefix


def _use(project, cluster, **options):
    project.prefix = cluster
    with project.params() as params:
        params["execution"].update(backend="slurm", checkpoint_seconds=0)
        params["execution"]["slurm"].update(partition="main", cores=1, runs_per_job=1)
        params["execution"]["slurm"].update(options)


def test_jobs_outlive_the_driver_requeue_and_equal_the_local_pool(project, cluster, tmp_path):
    objectives = ["q_learning", "random_labels"]
    project.study(
        {"objective": objectives, "gain_period": 0, "probe": "plugins.meddler:Meddler"},
        {"objective": "sarsa", "gain_period": 0},
    )
    local = project.copy(tmp_path / "local")
    local.runs()
    _use(project, cluster)

    def queue():
        return project.run("squeue", "--noheader", "--array", "--format=%i").split()

    (project.root / "meddle").write_text("wait")
    driver = project.start("dvc", "repro", "runs")
    wait_until((project.root / "meddling").exists)
    os.killpg(driver.pid, signal.SIGINT)
    assert "The jobs go on" in driver.communicate()[0]
    (paused,) = wait_until(lambda: len(jobs := queue()) == 1 and jobs)
    submissions = sorted(project.root.glob(".work/slurm/*"))
    assert len(submissions) == 2

    driver = project.start("dvc", "repro", "runs")
    assert any("Attached to 1 jobs" in line for line in driver.stdout)
    project.run("scancel", "--signal=USR2", paused)
    wait_until(lambda: "PENDING" in project.run("squeue", f"--jobs={paused}", "--format=%T"))
    (project.root / "meddle").unlink()
    output, _ = driver.communicate()
    assert counts(output) == {"mine": (1, 2)}, output
    assert sorted(project.root.glob(".work/slurm/*")) == submissions
    assert any("Resumed" in log.read_text() for log in project.root.glob(".work/logs/*"))
    assert differing(project.files(), local.files()) == []


def test_a_wrong_partition_is_one_message(project, cluster):
    project.study({"objective": "sarsa"})
    _use(project, cluster, partition="nowhere")
    output = project.runs(fails=True)
    assert "execution.slurm" in output
    assert "invalid partition" in output
    assert "Traceback" not in output
