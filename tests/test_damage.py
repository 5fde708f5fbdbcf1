"""Damaged files, other format versions, and tidying up."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import polars as pl
import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from typer.testing import CliRunner

import tdlens
from project import counts
from tdlens.commands import app
from tdlens.errors import UserError
from tdlens.project.upkeep import verify
from tdlens.store.checkpoint import load_checkpoint
from tdlens.store.records import Record
from tdlens.store.rollouts import read_frames, read_rollout
from tdlens.store.traces import read_trace
from tdlens.store.weights import load_weights

V1 = Path(__file__).parent / "formats/v1"
RUN = "MsPacman_q_learning_adam_gain_period=0_seed0"


class State:
    saved = ("layer", "rng", "steps", "table")

    def __init__(self):
        self.layer, self.rng = nn.Linear(2, 1), np.random.default_rng()
        self.steps, self.table = 0, np.zeros(3)


def test_version_1_of_each_format_opens():
    record = Record.read(V1 / "record.json")
    assert (record.settings, record.results) == ({"game": "Pong", "seed": 3}, {"updates": 7})
    trace, rollout, weights = (record.verified(name, V1 / name) for name in sorted(record.files))
    data = read_rollout(rollout)
    assert (data.actions.tolist(), data.rewards.tolist()) == ([1, 0], [10, -1])
    assert (data.lengths.tolist(), data.terminated.tolist()) == ([2], [True])
    assert (data.expert_q.tolist(), data.ram[:, 0].tolist()) == (
        [[0, 1], [2, 3], [4, 5]],
        [4, 5, 6],
    )
    assert np.concatenate(list(read_frames(rollout)))[:, 0, 0].tolist() == [1, 2, 3]
    assert read_trace(trace).rows() == [(7, 0.25, 7)]
    load_weights(layer := nn.Linear(2, 1), weights)
    assert load_checkpoint(state := State(), V1 / "checkpoint.npz")
    assert layer.weight.tolist() == state.layer.weight.tolist() == [[1, 2]]
    assert (state.steps, state.table.tolist()) == (7, [1, 2, 3])
    assert state.rng.random() == np.random.default_rng(5).random()


def test_a_newer_version_of_each_format_is_refused(tmp_path):
    folder, newer = shutil.copytree(V1, tmp_path / "v2"), {"format_version": "2"}
    with h5py.File(folder / "rollout.h5", "r+") as file:
        file.attrs["format_version"] = 2
    pl.DataFrame({"x": [1]}).write_parquet(folder / "loss.parquet", metadata=newer)
    save_file({"x": torch.zeros(1)}, folder / "weights.safetensors", newer)
    np.savez(folder / "checkpoint.npz", format_version=3, tree=0)
    (folder / "record.json").write_text(json.dumps({"format_version": 2}))
    for name, read in {
        "rollout.h5": read_rollout,
        "loss.parquet": read_trace,
        "weights.safetensors": lambda path: load_weights(nn.Linear(2, 1), path),
        "checkpoint.npz": lambda path: load_checkpoint(State(), path),
        "record.json": Record.read,
    }.items():
        with pytest.raises(UserError, match=f"{name} has format version [23].*Upgrade"):
            read(folder / name)


def _flip(content, at):
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def test_no_damage_to_a_checkpoint_is_read_as_state(tmp_path):
    content = (V1 / "checkpoint.npz").read_bytes()
    for at in range(0, len(content), 3):
        for damaged in (content[:at], _flip(content, at)):
            (tmp_path / "state.npz").write_bytes(damaged)
            loaded = load_checkpoint(state := State(), tmp_path / "state.npz")
            assert state.table.tolist() == ([1, 2, 3] if loaded else [0, 0, 0])


def test_verify_names_any_damaged_file(inside):
    paths = [p.relative_to(inside.root) for p in inside.root.glob("data/tiny/[erw]*/**/*.*")]
    paths = [path for path in paths if path.is_file()]
    assert verify() == (len(paths), 0, [])
    for path in paths:
        content = path.read_bytes()
        middle = content.index(b'"key"') + 12 if path.suffix == ".json" else len(content) // 2
        for damaged in (content[:middle], _flip(content, middle)):
            path.write_bytes(damaged)
            (problem,) = verify()[2]
            assert problem.startswith(str(path))
        path.write_bytes(content)


@pytest.mark.slow
def test_a_damaged_trace_is_never_read_and_the_way_back_works(inside):
    path = Path("data/tiny/runs/memorisation", RUN, "loss.parquet")
    content = path.read_bytes()
    path.write_bytes(_flip(content, 100))
    with pytest.raises(UserError, match="does not match its checksum"):
        tdlens.load_traces("memorisation", "loss")
    assert f"{path} does not match" in inside.run("tdlens", "report", "tiny", fails=True)
    assert "`dvc checkout --force`" in inside.run("dvc", "repro", fails=True)
    inside.run("dvc", "checkout", "--force")
    assert path.read_bytes() == content
    path.unlink()
    assert counts(inside.runs("memorisation")) == {"memorisation": (0, 2)}
    assert path.read_bytes() == content
    path.unlink()
    shutil.rmtree(".dvc/cache")
    assert counts(inside.runs("memorisation")) == {"memorisation": (1, 1)}
    assert path.read_bytes() == content


@pytest.mark.slow
def test_clean_says_what_it_would_remove_and_asks(inside):
    inside.study({"objective": "q_learning", "gain_period": 0}, name="memorisation")
    inside.runs("memorisation")
    kept = inside.files()
    refused = CliRunner().invoke(app, ["clean"], input="n\n")
    assert "1 MB  .work/finished" in refused.output
    assert inside.files(".work/finished")
    assert "Freed 1 MB" in CliRunner().invoke(app, ["clean"], input="y\n").output
    assert not inside.files(".work/finished")
    assert inside.files() == kept
