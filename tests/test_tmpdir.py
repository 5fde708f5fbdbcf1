"""A TMPDIR whose path is too long for a socket. tests/test_slurm.py has it in a Slurm job."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from project import counts

_FORK = """
import sys, tempfile
from multiprocessing.util import get_temp_dir
from tdlens.fanout import server
server._SHORT_TMPDIRS = (*sys.argv[1:],) or server._SHORT_TMPDIRS
with server.forkserver().Pool(1) as workers:
    print(tempfile.gettempdir(), workers.apply(tempfile.gettempdir), get_temp_dir(), sep="\\n")
"""


def _fork(tmpdir, *short):
    tmpdir.mkdir()
    env = os.environ | {"TMPDIR": str(tmpdir)}
    command = [sys.executable, "-c", _FORK, *short]
    return subprocess.run(command, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("name", ["x" * 62, "é" * 31], ids=["ascii", "two_bytes_each"])
def test_only_the_socket_leaves_a_tmpdir_of_80_bytes(name):
    with tempfile.TemporaryDirectory(prefix="long", dir="/tmp") as home:
        forked = _fork(tmpdir := Path(home, name), f"{home}/absent", home)
        assert not forked.returncode, forked.stderr
        ours, workers, socket = map(Path, forked.stdout.splitlines())
        assert (ours, workers, socket.parent) == (tmpdir, tmpdir, Path(home))
        assert not socket.exists()


def test_without_any_short_folder_the_message_names_the_limit(tmp_path):
    forked = _fork(tmp_path / ("long" * 25), str(tmp_path / "absent"))
    assert "Set TMPDIR to a path of at most 71 bytes." in forked.stderr


def test_workers_and_painters_run_under_a_long_tmpdir(project, tmp_path):
    (scratch := tmp_path / ("long" * 25)).mkdir()
    project.env["TMPDIR"] = str(scratch)
    project.study({"objective": "sarsa", "gain_period": 0})
    assert counts(project.runs()) == {"mine": (1, 0)}
    project.run("tdlens", "report", "tiny")
    assert list(project.root.glob("reports/tiny/mine/*.png"))
