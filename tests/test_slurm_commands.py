"""What a cluster of one node cannot show. Scripts stand in for Slurm's commands."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tdlens.errors import UserError
from tdlens.fanout import slurm
from tdlens.fanout.job import Job, Task, finished_folder
from tdlens.fanout.settings import Execution
from tdlens.project import upkeep
from tdlens.runs.kinds import OfflineRun

# Only the cluster `far` has jobs, and its arrays hold one. `srun` prints the cores that Slurm
# 22.05 gives its task.
COMMANDS = {
    "srun": 'echo "${SRUN_CPUS_PER_TASK:-1}"',
    "sbatch": """
        sed -n 's/^#SBATCH --job-name=/N\\/A /p' "$1" >> queue
        cat "$1" > script
        echo Submitted batch job $$ on cluster far""",
    "squeue": """
        case "$*" in
            *CANCELLED*) ;;
            *--clusters=*far*|*--clusters=all*) echo CLUSTER: far; cat queue;;
        esac""",
    "scontrol": """
        case "$*" in
            *,*) echo Only one cluster can be used at a time >&2; exit 1;;
            *--clusters=near*) echo MaxArraySize = 1001;;
            *) echo MaxArraySize = 1;;
        esac""",
}
BASH = shutil.which("bash")
TASKS = [Task(Job(key, OfflineRun.parse({})), None, {}, key) for key in "ab"]


@pytest.fixture(autouse=True)
def commands(tmp_path, monkeypatch):
    """The PATH holds these and what they call, so that no real cluster is asked."""
    (folder := tmp_path / "bin").mkdir()
    for name, script in COMMANDS.items():
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)
    for name in ("sed", "cat"):
        (folder / name).symlink_to(shutil.which(name))
    monkeypatch.setenv("PATH", os.fspath(folder))
    for name in ("SBATCH_CLUSTERS", "SLURM_CLUSTERS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


def _drive(options, at_each_look):
    settings = {"backend": "slurm", "slurm": {"runs_per_job": 1, "options": options}}
    outcomes = slurm.run_on_slurm(TASKS, Execution.model_validate(settings), at_each_look)
    return {task.key: failure for task, failure in outcomes}


def _interrupt(_):
    raise KeyboardInterrupt


def _finish(_):
    Path("queue").write_text("")
    for task in TASKS:
        finished_folder(task.key).mkdir(parents=True, exist_ok=True)


@pytest.mark.parametrize(
    ("options", "variable"),
    [({"clusters": "far"}, ""), ({"clusters": "near,far"}, ""), ({"cluster": "all"}, ""),
     ({"clusters": "near"}, "far")],
)  # fmt: skip
def test_jobs_on_another_cluster_are_waited_for(options, variable, monkeypatch):
    if variable:
        monkeypatch.setenv("SBATCH_CLUSTERS", variable)
    assert _drive(options, _finish) == {"a": None, "b": None}
    assert len(list(slurm.FOLDER.iterdir())) == 2


def test_they_are_still_seen_once_the_parameters_name_no_cluster(capsys):
    with pytest.raises(KeyboardInterrupt):
        _drive({"clusters": "far"}, _interrupt)
    assert "scancel --clusters=far --name tdlens-" in capsys.readouterr().out
    with pytest.raises(UserError, match="2 Slurm jobs still use"):
        upkeep.leftovers()
    assert _drive({}, _finish) == {"a": None, "b": None}
    assert "Attached to 2 jobs" in capsys.readouterr().out


@pytest.mark.parametrize(("options", "cores"), [({}, "4\n"), ({"cpus_per_task": 6}, "6\n")])
def test_srun_is_told_the_cores_that_the_job_asked_for(options, cores):
    _drive(options, _finish)
    asked = re.findall(r"#SBATCH --cpus-per-task=(\d+)", Path("script").read_text())[-1]
    env = {"PATH": os.environ["PATH"], "SLURM_CPUS_PER_TASK": asked}
    assert subprocess.check_output([BASH, "script"], env=env, text=True) == cores
