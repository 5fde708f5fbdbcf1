"""The Makefile, up to the point where it installs packages or starts DVC."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from project import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("make"), reason="there is no `make`")


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "a project").mkdir()
    for name in ("Makefile", "pyproject.toml", "constraints.txt", "params.yaml"):
        shutil.copy(ROOT / name, folder)
    return folder


def make(folder, *arguments, python=sys.executable):
    """`python` lies in the first folder of the PATH, beside its `python3`."""
    path = f"{Path(python).parent}{os.pathsep}{os.defpath}"
    env = {"PATH": path, "PYTHONPATH": str(ROOT / "stages"), "PIP_NO_INDEX": "1"}
    env |= {"HOME": str(folder.parent), "DVC_NO_ANALYTICS": "1"}
    env |= {"DVC_SITE_CACHE_DIR": str(folder.with_name("dvc-state"))}
    command = [shutil.which("make"), *arguments]
    return subprocess.run(command, cwd=folder, env=env, text=True, capture_output=True)


def old_python(home):
    """An environment whose Python gives its version as 3.9."""
    venv.create(home, symlinks=True)
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "old.pth").write_text("import sys; sys.version_info = (3, 9, 18)\n")
    return home / "bin/python"


def test_an_old_python_is_refused_before_anything_is_made(folder, tmp_path):
    done = make(folder, "repro", python=old_python(tmp_path / "old"))
    assert done.returncode
    assert "needs Python 3.11 or later" in done.stderr
    assert "`make repro PYTHON=python3.12`" in done.stderr
    assert not (folder / ".venv").exists()


def test_an_old_environment_is_replaced_and_a_sound_one_is_kept(folder):
    python = old_python(folder / ".venv")
    python.with_name("pip").touch(0o755)
    assert "-m venv" in make(folder, "--dry-run", "repro").stdout
    assert make(folder, "venv", "VENV_OPTIONS=--without-pip").returncode == 0
    assert not list(folder.glob(".venv/lib/*/site-packages/old.pth"))
    version = subprocess.check_output([python, "-c", "import sys; print(sys.version_info)"])
    assert version.decode().strip() == str(sys.version_info)
    python.with_name("pip").touch(0o755)
    planned = make(folder, "--dry-run", "repro").stdout
    assert "pip install" in planned
    assert "-m venv" not in planned


def test_an_edited_file_is_checked_once_before_dvc_reads_it(folder):
    """Without a dvc.yaml, DVC stops at once."""
    (folder / ".venv").symlink_to(sys.prefix)
    (folder / ".dvc").mkdir()
    shutil.copy(ROOT / ".dvc/config", folder / ".dvc")
    repro = ("--assume-old=.venv/installed", "repro")
    assert "dvc repro" in make(folder, *repro).stdout
    text = (folder / "params.yaml").read_text()
    assert (folder / ".dvc/tmp/checked-params.yaml").read_text() == text
    (folder / "params.yaml").write_text("when: 2026-13-45\n" + text)
    for _ in range(2):
        done = make(folder, *repro)
        assert done.stderr.startswith("error: params.yaml, line 1: ")
        assert "dvc repro" not in done.stdout
