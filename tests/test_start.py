"""What a stage does and does not pay for before its jobs start."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from filelock import FileLock

from tdlens.learning.settings import Learning
from tdlens.runs import dataset
from tdlens.store.rollouts import Episode, write_rollout

_EARLY = """
import sys, psutil
from pathlib import Path
from tdlens.fanout import server
server._LIBRARIES = ("colorsys",)
with server.head_start():
    (started,) = (p for p in psutil.Process().children() if "forkserver" in p.cmdline()[-1])
    if sys.argv[1] == "work":
        Path("late.py").write_text("import os; IMPORTED_BY = os.getpid()")
        with server.forkserver("late").Pool(1) as workers:
            asked = "__import__('late').IMPORTED_BY, 'colorsys' in __import__('sys').modules"
            print(workers.apply(eval, (asked,)) == (started.pid, True))
if sys.argv[1] == "idle":
    print(started.wait(200) == -9)
"""
_MINATAR = """
import sys
from tdlens.envs.registry import maker
env = maker("MinAtar/Breakout-v1", None)(render_mode="rgb_array")
env.reset(seed=0)
print(sys.modules.keys() & {"seaborn", "matplotlib"}, env.render().shape)
"""
_GOLDEN = """
import sys
from tdlens.fanout.job import Job
from tdlens.fanout.pool import _needs_compiler
from tdlens.project.vouching import golden
for case in golden.CASES:
    if not _needs_compiler(Job(case, golden.settings_of(case))):
        golden.measure(case)
        assert "torch._dynamo" not in sys.modules, case
        print(case)
"""


def _python(script, *arguments, cwd=None):
    return subprocess.check_output([sys.executable, "-c", script, *arguments], text=True, cwd=cwd)


@pytest.mark.parametrize("stage", ["work", "idle"])
def test_an_early_server_waits_for_its_modules_or_is_ended(stage, tmp_path):
    assert _python(_EARLY, stage, cwd=tmp_path) == "True\n"


def test_minatar_imports_its_plotting_only_to_render():
    assert _python(_MINATAR) == "set() (10, 10, 3)\n"


@pytest.mark.slow
def test_jobs_that_are_not_given_the_compiler_do_not_import_it():
    assert len(_python(_GOLDEN).splitlines()) > 5


@pytest.mark.parametrize(("room", "left"), [(2**30, 8), (0, dataset._KEPT + 2)])
def test_unpacked_datasets_stay_while_they_fit_or_are_locked(room, left, tmp_path, monkeypatch):
    def load(number):
        frames, empty = np.full((3, 4), number, np.float32), np.zeros((3, 0), np.uint8)
        episode = Episode(frames, empty, np.zeros((3, 2)), np.zeros(2, int), np.zeros(2), True, 0)
        write_rollout(path := tmp_path / f"{number}.h5", [episode], {})
        settings = Learning(network="mlp", clip_rewards=False)
        return dataset.load_dataset(path, settings, tmp_path, torch.device("cpu"))

    monkeypatch.setattr(dataset, "_KEPT_BYTES", room)
    loaded = [load(0)]
    (oldest,) = tmp_path.glob("*.frames")
    with FileLock(oldest.with_suffix(".lock")):
        loaded += [load(number) for number in range(1, 8)]
    assert oldest.exists()
    assert len(list(tmp_path.glob("*.frames"))) == left
    assert [float(data.frames.store.max()) for data in loaded] == list(range(8))
