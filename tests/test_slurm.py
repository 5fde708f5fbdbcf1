"""The Slurm backend, on a real cluster of one node whose arrays hold two jobs."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import servers
from project import counts, wait_until
from support import differing

MISSING = [program for program in servers.SLURM_PROGRAMS if not shutil.which(program)]
pytestmark = [
    pytest.mark.slow,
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


def _jobs(project, field, *filters):
    """A field of each job of the project's only submission."""
    (folder,) = project.root.glob(".work/slurm/*")
    command = ["squeue", "--noheader", "--array", f"--name={folder.name}", f"--Format={field}"]
    return sorted(subprocess.check_output([*project.prefix, *command, *filters], text=True).split())


def _preempt(project):
    project.run("sbatch", "--partition=urgent", "--exclusive", "--output=/dev/null", "--wrap=true")
    wait_until(lambda: _jobs(project, "State") in (["PENDING"], []))


def test_a_job_that_is_preempted_with_a_grace_time_resumes(project, cluster, tmp_path):
    """Under a long TMPDIR, and with defaults for Slurm's commands that would hide the jobs."""
    block = {"objective": ["q_learning", "random_labels"], "gain_period": 0}
    project.study(block | {"probe": "plugins.meddler:Meddler"})
    _use(project, cluster)
    (scratch := tmp_path / ("long" * 25)).mkdir()
    project.env |= {"TMPDIR": str(scratch), "SQUEUE_PARTITION": "urgent", "SBATCH_JOB_NAME": "my"}
    (project.root / "meddle").write_text("wait")
    driver = project.start("tdlens", "runs", "tiny", "mine")
    wait_until(lambda: (project.root / "meddling").exists() or driver.poll() is not None)
    wait_until(lambda: len(_jobs(project, "State")) < 2)
    _preempt(project)
    (project.root / "meddle").unlink()
    output, _ = driver.communicate()
    assert counts(output) == {"mine": (2, 0)}, output
    assert any("Resumed" in log.read_text() for log in project.root.glob(".work/logs/*"))
    assert _jobs(project, "RestartCnt", "--states=COMPLETED") == ["0", "1"]
    assert list(scratch.glob("tmp*")) == []


def test_a_job_survives_preemption_as_it_starts_but_not_scancel(project, cluster):
    project.study({"objective": "q_learning", "gain_period": 0, "probe": "plugins.meddler:Meddler"})
    _use(project, cluster)
    (project.root / "meddle").write_text("wait")
    driver = project.start("tdlens", "runs", "tiny", "mine")
    wait_until(lambda: any(log.read_text() for log in project.root.glob(".work/slurm/*/*.out")))
    _preempt(project)
    wait_until(lambda: (project.root / "meddling").exists() or driver.poll() is not None)
    # A stale time would requeue the job for ever if a run failed.
    assert _jobs(project, "PreemptTime", "--states=RUNNING") == ["N/A"]
    project.run("scancel", *_jobs(project, "JobID"))
    output, _ = driver.communicate()
    assert driver.returncode
    assert "Its Slurm job was cancelled." in output
    assert _jobs(project, "RestartCnt", "--states=CANCELLED") == ["1"]


def test_a_run_that_fails_is_named_and_not_requeued(project, cluster):
    project.study({"objective": "q_learning", "gain_period": 0, "probe": "plugins.meddler:Meddler"})
    _use(project, cluster)
    (project.root / "meddle").write_text("fail")
    assert "RuntimeError: a slip" in project.runs(fails=True)
    assert _jobs(project, "RestartCnt", "--states=FAILED") == ["0"]


# Slurm hides nothing from root.
_AS_A_USER = """
import os, subprocess
from tdlens.fanout.slurm import queued
os.setgid(65534)
os.setuid(65534)
options = ["--quiet", "--hold", "--partition=hidden", "--job-name=held", "--array=0-1"]
subprocess.run(["sbatch", *options, "--wrap=true"], check=True, cwd="/")
try:
    assert b"held" not in subprocess.check_output(["squeue"])
    os.environ.update(
        SQUEUE_PARTITION="main", SQUEUE_STATES="RUNNING", SQUEUE_NAMES="other", SQUEUE_USERS="root",
        SQUEUE_ACCOUNT="other", SQUEUE_FORMAT="%i", SQUEUE_FORMAT2="JobID", LOGNAME="root",
    )
    print(sorted(queued()))
finally:
    subprocess.run(["scancel", "--name=held"], check=True)
"""


def test_a_users_jobs_are_seen_in_a_hidden_partition_whatever_the_environment(cluster):
    output = subprocess.check_output([*cluster, sys.executable, "-c", _AS_A_USER], text=True)
    assert output == "[('held', 0), ('held', 1)]\n"


def test_a_wrong_partition_is_one_message(project, cluster):
    project.study({"objective": "sarsa"})
    _use(project, cluster, partition="nowhere")
    output = project.runs(fails=True)
    assert "execution.slurm" in output
    assert "invalid partition" in output
    assert "Traceback" not in output
