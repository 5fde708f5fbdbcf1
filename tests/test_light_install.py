"""The light install, in a user's old environment. `.ci/run` makes one, with Python 3.10."""

import json
import os
import subprocess

import polars as pl
import pytest

from project import ROOT

OLD_PYTHON = os.environ.get("TDLENS_OLD_PYTHON")
VERSIONS = (
    "import gymnasium, numpy, torch; print(*(m.__version__ for m in (gymnasium, numpy, torch)))"
)
NOTEBOOK = """
import importlib.util, tdlens
assert not any(map(importlib.util.find_spec, ["dvc", "ale_py", "cv2", "h5py"]))
print(tdlens.load_traces("probes/dqn", "features")["srank"].min())
"""
PPO = """
import runpy, sys, numpy, torch
del sys.argv[0]
critic = runpy.run_path(sys.argv[0])["critic"]
states = torch.from_numpy(numpy.load("probes/ppo/0/states.npz")["rank_1"])
values = torch.linalg.svdvals(critic[:-1](states).detach().double())
print(1 + int((values.cumsum(0) < 0.99 * values.sum()).sum()))
"""
"""Runs the example, and then works out the srank of its trained critic, which collapses."""


@pytest.mark.slow
@pytest.mark.skipif(not OLD_PYTHON, reason="TDLENS_OLD_PYTHON names no old environment")
def test_each_example_runs_and_is_drawn_and_compared(tmp_path):
    def run(*command, status=0):
        env = os.environ | {
            "PYTHONPATH": "",
            "OMP_NUM_THREADS": "1",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        done = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True)
        assert done.returncode == status, done.stderr
        return done.stderr if status else done.stdout

    before = run(OLD_PYTHON, "-c", VERSIONS)
    run(OLD_PYTHON, "-m", "venv", "--system-site-packages", "venv")
    python, tdlens = tmp_path / "venv/bin/python", tmp_path / "venv/bin/tdlens"
    run(python, "-m", "pip", "install", "--quiet", ROOT / "light")
    assert run(python, "-c", VERSIONS) == before and before.startswith("0.29")

    for name, steps in (("dqn", 2000), ("sac", 1250), ("ppo", 8192), ("plain_loop", 620)):
        script = ["-c", PPO] if name == "ppo" else []
        output = run(python, *script, ROOT / f"docs/examples/{name}.py", f"--steps={steps}")
        folder = tmp_path / "probes" / ("" if name == "plain_loop" else name) / "0"
        assert set(pl.read_parquet(folder / "gain.parquet")["estimator"]) == {"step", "single"}
        srank = pl.read_parquet(folder / "features.parquet")["srank"]
        assert len(srank) > 1
        if name == "ppo":
            assert srank[0] > 3 and srank[-1] == int(output.split()[-1])
        else:
            assert srank.min() > 3
        record = json.loads((folder / "record.json").read_text())
        assert [*record["results"]["left_out"]] == ["churn"] * (name in ("sac", "ppo"))
        assert (folder / "interference.parquet").exists()
    assert int(run(python, "-c", NOTEBOOK)) > 3
    pictures = run(tdlens, "plot", "probes/dqn").split()
    assert {"plots/runs_gain.png", "plots/runs_rank.png", "plots/runs_churn.png"} <= {*pictures}
    run(tdlens, "figure", "runs_rank", "--runs", "probes")  # Every example's run, together.
    assert (tmp_path / "runs_rank.pdf").read_bytes().startswith(b"%PDF")
    compared = run(tdlens, "compare", "probes/dqn", "probes/ppo", "--measure", "srank", "--json")
    ranks = (pl.read_parquet(tmp_path / f"probes/{n}/0/features.parquet") for n in ("dqn", "ppo"))
    first, second = (table["srank"][-1] for table in ranks)
    assert json.loads(compared)["effect"] == first - second
    assert "this is the light install" in run(tdlens, "init", "study", status=1)
