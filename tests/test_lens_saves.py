"""Nothing that a Lens has measured is lost: saves, writers, kills, restarts and old folders."""

import copy
import gc
import json
import multiprocessing
import os
import pickle
import random
import resource
import runpy
import shutil
import signal
import subprocess
import sys
import tarfile
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from polars.testing import assert_frame_equal
from torch import nn
from torch.optim import SGD, Adam

import tdlens
from loops import UNREMARKED, Loop, walk
from tdlens.report.loading.folders import find_runs

pytestmark = UNREMARKED
RELEASED = Path(__file__).parent / "released"
LIGHT = {"single": False, "interference_probes": 0, "churn_period": 0, "window": 1}
LIGHT |= {"updates": 12, "phases": 2, "feature_probes": 4, "feature_states": 50, "resume": True}


def _loop(folder, checkpoint=(), kind=Adam, rate=0.01, weights=1, **options):
    data = walk()
    torch.manual_seed(weights)
    model = nn.Sequential(nn.Linear(4, 32), nn.ReLU(), nn.Linear(32, 2))
    loop = Loop(folder, model, kind(model.parameters(), rate), data, **LIGHT | options)
    for part, state in zip((model, loop.optimizer), checkpoint, strict=False):
        part.load_state_dict(copy.deepcopy(state))
    return loop


def _run(loop, first, last):
    loop.run(last - first, size=4, start=first)
    return loop


def _checkpoint(loop):
    return copy.deepcopy([loop.model.state_dict(), loop.optimizer.state_dict()])


def _unnoticed(loop):
    """A checkpoint of whole objects, which the Lens does not hear of."""
    return [part.state_dict() for part in pickle.loads(pickle.dumps((loop.model, loop.optimizer)))]


def _results(folder):
    (run,) = find_runs([Path(folder)])
    return run.record.results


def _probed(folder):
    return tdlens.load_traces(folder, "step_size")["update"].to_list()


def _bytes(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def _whole(folder):
    """Reads every trace, and returns the update that they all belong to."""
    (run,) = find_runs([folder])
    traces = {Path(name).stem: run.trace(Path(name).stem) for name in run.record.files}
    updates = run.record.results["updates"]
    assert traces["step_size"]["update"].to_list() == list(range(1, updates + 1))
    assert traces["gain"]["update"].max() == updates
    assert traces["delta_sums"]["samples"].sum() == 4 * updates
    return updates


@pytest.fixture
def seldom(monkeypatch):
    """No save by the clock, after the first."""
    monkeypatch.setattr("tdlens.lens.folder.pace._SHARE", 1e-9)


@pytest.fixture(scope="module")
def processes():
    """They start at once, since torch is already imported."""
    context = multiprocessing.get_context("forkserver")
    slow = ["pytest", "tdlens.lens.lens", "tdlens.report.loading.folders", "torch._dynamo"]
    context.set_forkserver_preload(slow)
    return context


# One writer


@pytest.mark.parametrize("resume", [False, True])
def test_a_second_run_is_refused_a_new_folder(resume, tmp_path):
    first = _loop(tmp_path, seed=1, resume=resume)
    with pytest.raises(tdlens.UserError, match="Another Lens is writing"):
        _loop(tmp_path, seed=2, resume=resume)
    _run(first, 0, 12)
    assert _whole(tmp_path) == 12


@pytest.mark.parametrize("made_at", [0, 3])
def test_of_two_lenses_with_one_name_the_second_to_train_is_refused(made_at, tmp_path):
    first = _run(_loop(tmp_path), 0, made_at)
    second = _loop(tmp_path)
    _run(first, made_at, 5)
    with pytest.raises(tdlens.UserError, match="Another Lens has saved"):
        _run(second, 0, 1)
    del second
    _run(first, 5, 12)
    assert _whole(tmp_path) == 12


def test_a_notebook_may_make_its_lens_again(tmp_path, seldom):
    unused = _loop(folder := tmp_path / "run", resume=False)
    interrupted = _run(_loop(folder, resume=False), 0, 5)
    resumed = _run(_loop(folder, _unnoticed(interrupted)), 5, 8)
    assert _whole(resumed.lens.save()) == 8
    _run(resumed, 8, 9)
    shutil.rmtree(folder)
    _run(_loop(folder, resume=False, seed=1), 0, 2)
    del unused, interrupted, resumed
    assert _whole(folder) == 2


def test_a_lens_in_another_thread_keeps_its_folder(tmp_path):
    with ThreadPoolExecutor(1) as thread:
        first = thread.submit(lambda: _run(_loop(tmp_path), 0, 2)).result()
        with pytest.raises(tdlens.UserError, match="Another Lens is writing"):
            _loop(tmp_path, _unnoticed(first))
        thread.submit(_run, first, 2, 12).result()
    assert _whole(tmp_path) == 12


def _hold(folder, updates, pipe):
    warnings.simplefilter("ignore")
    loop = _run(_loop(folder), 0, updates)
    if updates:
        loop.lens.save()
    pipe.send(pickle.dumps(_unnoticed(loop)))
    pipe.recv()


@pytest.mark.parametrize("updates", [0, 3])
def test_another_process_keeps_its_folder_until_it_dies(updates, tmp_path, processes):
    ours, theirs = processes.Pipe()
    (job := processes.Process(target=_hold, args=(tmp_path, updates, theirs))).start()
    theirs.close()
    try:
        checkpoint = pickle.loads(ours.recv())
        with pytest.raises(tdlens.UserError, match="Another Lens is writing"):
            _loop(tmp_path, checkpoint)
    finally:
        job.kill()
        job.join()
    _run(_loop(tmp_path, checkpoint), updates, 12)
    assert _whole(tmp_path) == 12


def test_a_copy_in_a_forked_child_saves_nothing(tmp_path, seldom, monkeypatch):
    loop = _run(_loop(tmp_path), 0, 5)
    monkeypatch.setattr(os, "getpid", lambda: 0)
    loop.optimizer.state_dict()
    del loop
    monkeypatch.undo()
    assert _whole(tmp_path) == 1


def test_a_snapshot_is_refused_a_lenses_folder(tmp_path):
    loop = _loop(tmp_path)
    with pytest.raises(tdlens.UserError, match="Another Lens is writing"):
        tdlens.snapshot(loop.model, loop.data, folder=tmp_path)


# Saving


@pytest.mark.parametrize("cycle", [False, True])
def test_a_dropped_lens_saves_all_with_its_final_network(cycle, tmp_path, seldom, processes):
    def main():
        loop = _run(_loop(tmp_path, updates=None), 0, 9)
        loop.lens.owner = loop if cycle else None

    main()
    if cycle:
        gc.collect()
    assert _whole(tmp_path) == 9
    assert tdlens.load_traces(tmp_path, "features")["update"].to_list() == [0, 9]
    (job := processes.Process(target=_loop, args=(tmp_path,))).start()
    job.join()
    assert job.exitcode == 0


OUTLIVING = """
import filelock, sys, test_lens_saves as here
from tdlens.lens.folder import saving
sys.kept = filelock, saving
filelock.kept = here._run(here._loop(sys.argv[1], updates=None), 0, 9)
"""
"""Python empties the modules that are still held at exit, the last imported first."""


def test_a_lens_that_outlives_the_modules_is_saved_and_ends_quietly(tmp_path):
    command = [sys.executable, "-W", "ignore", "-c", OUTLIVING, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert _whole(tmp_path) == 9


def test_a_final_measurement_outlives_the_weights(tmp_path):
    loop = _run(_loop(tmp_path, updates=None), 0, 3)
    loop.lens.save()
    loop.model.load_state_dict(loop.frozen.state_dict())
    loop.optimizer.state_dict()
    assert tdlens.load_traces(loop.lens.save(), "features")["update"].to_list() == [0, 3]


def test_saves_go_on_with_no_probe_but_delta(tmp_path, monkeypatch):
    monkeypatch.setattr("tdlens.lens.folder.pace._SHARE", 1e9)
    loop = _run(_loop(tmp_path, gain_period=0, feature_probes=0), 0, 5)
    assert _results(tmp_path)["updates"] == loop.lens.updates == 5


@pytest.mark.parametrize("where", ["after", "inside", "thread"])
def test_a_checkpoint_of_the_optimiser_saves_the_traces(where, tmp_path, seldom):
    loop = _run(_loop(tmp_path), 0, 4)
    if where == "thread":
        (thread := threading.Thread(target=loop.optimizer.state_dict)).start()
        thread.join()
    loop.run(1, 4, 4, after=loop.optimizer.state_dict if where == "inside" else lambda: None)
    if where == "after":
        loop.optimizer.state_dict()
    assert _whole(tmp_path) == 5


def test_checkpoints_beyond_the_budget_save_nothing(tmp_path, seldom, monkeypatch):
    monkeypatch.setattr("tdlens.lens.folder.pace._GRACE_SECONDS", 0)
    monkeypatch.setattr("tdlens.lens.folder.pace._CHECKPOINT_SHARE", 0)
    (loop := _loop(tmp_path)).run(5, 4, after=loop.optimizer.state_dict)
    assert _whole(tmp_path) == 1


@contextmanager
def _full_disk():
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (512, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_training_outlasts_a_full_disk_and_the_lens_tries_again(tmp_path, seldom):
    loop = _loop(tmp_path)
    with pytest.warns(UserWarning, match="could not save") as said, _full_disk():
        _run(loop, 0, 3)
        loop.optimizer.state_dict()
    assert sum("could not save" in str(one.message) for one in said) == 1
    _run(loop, 3, 11)
    assert 3 < _whole(tmp_path) <= 11
    bare = _run(_loop(None), 0, 11)
    torch.testing.assert_close(loop.model.state_dict(), bare.model.state_dict(), rtol=0, atol=0)


def test_a_failed_save_keeps_the_old_one_and_the_users_own_error(tmp_path, seldom, capsys):
    loop = _run(_loop(tmp_path), 0, 3)
    with warnings.catch_warnings(), _full_disk():
        warnings.filterwarnings("error", "tdlens: could not save")
        with pytest.raises(ZeroDivisionError):
            loop.run(1, after=lambda: 1 / 0)
        with pytest.raises(Exception, match="too large"):
            loop.lens.save()
    assert "could not save" in capsys.readouterr().err and _whole(tmp_path) == 1
    del loop
    gc.collect()
    assert _whole(tmp_path) == 3


def test_a_failed_last_save_is_tried_again_past_the_limit(tmp_path, seldom):
    loop = _run(_loop(tmp_path), 0, 11)
    with _full_disk():
        _run(loop, 11, 12)
    _run(loop, 12, 16)
    assert _whole(tmp_path) == 12


def test_a_failed_final_measurement_loses_nothing_else(tmp_path, seldom):
    loop = _run(_loop(tmp_path, updates=None), 0, 3)
    loop.model.register_forward_pre_hook(lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="final measurements failed"):
        del loop
    assert _whole(tmp_path) == 3


# Kills


def _moments(folder, monkeypatch, act):
    """Copies of the folder before each thing that `act` does to its files, and one at the end."""
    copies = []

    def spying(original):
        def spy(*arguments, **named):
            copies.append(shutil.copytree(folder, f"{folder}-{len(copies)}"))
            return original(*arguments, **named)

        return spy

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink", "rmdir", "fsync"):
            patch.setattr(os, name, spying(getattr(os, name)))
        act()
    return [*map(Path, copies), folder]


def test_at_every_moment_of_a_save_the_folder_holds_the_old_or_the_new(tmp_path, monkeypatch):
    (loop := _run(_loop(tmp_path / "run"), 0, 2)).lens.save()
    monkeypatch.setattr("tdlens.lens.folder.pace.Pace.due", lambda pace: False)
    checkpoint = _unnoticed(_run(loop, 2, 4))
    moments = _moments(tmp_path / "run", monkeypatch, loop.lens.save)[:-1]
    held = [_whole(moment) for moment in moments]
    assert held == sorted(held) and held.count(2) > 5 and held.count(4) > 5
    for moment, updates in zip(moments[::3], held[::3], strict=True):
        _run(_loop(moment, checkpoint), 4, 5)
        assert _probed(moment) == [*range(1, updates + 1), 5]


def test_at_every_moment_of_a_restart_the_old_run_is_somewhere(tmp_path, monkeypatch):
    _run(_loop(folder := tmp_path / "run"), 0, 4)
    again = _loop(folder)
    held = []
    for moment in _moments(folder, monkeypatch, lambda: _run(again, 0, 1)):
        held.append((_whole(moment), *map(_whole, moment.glob("superseded/*"))))
    assert list(dict.fromkeys(held)) == [(4,), (4, 4), (1, 4)]


def test_a_kill_in_the_first_save_leaves_a_folder_that_can_be_used(tmp_path, monkeypatch):
    loop = _loop(tmp_path / "run")
    early, *_, late, _ = _moments(tmp_path / "run", monkeypatch, lambda: _run(loop, 0, 1))
    assert _whole(late) == 1
    _run(_loop(early, resume=False), 0, 2)
    assert _whole(early) == 2


def test_a_reader_keeps_one_save_while_the_lens_writes_others(tmp_path, seldom, monkeypatch):
    loop, read = _run(_loop(tmp_path), 0, 2), Path.read_bytes

    def overtaken(path):
        if path.name == "gain.parquet":
            monkeypatch.setattr(Path, "read_bytes", read)
            loop.lens.save()
        return read(path)

    monkeypatch.setattr(Path, "read_bytes", overtaken)
    (run,) = find_runs([tmp_path])
    _run(loop, 2, 4).lens.save()
    assert run.record.results["updates"] == run.trace("gain")["update"].max() == 2


LONG = 50


def _job(home, pipe):
    """Resumes from its last checkpoint. Most of its time goes on saving."""
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    file = home / "checkpoint"
    start, checkpoint = pickle.loads(file.read_bytes()) if file.exists() else (0, ())
    loop = _loop(home / "run", checkpoint, updates=LONG)
    for update in range(start, LONG):
        _run(loop, update, update + 1)
        if update % 2:
            (draft := home / "draft").write_bytes(pickle.dumps((update + 1, _checkpoint(loop))))
            draft.replace(file)
        pipe.send(update)


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_job_that_is_killed_at_random_moments_gives_the_unbroken_traces(
    seed, tmp_path, processes
):
    draws, held = random.Random(seed), []
    for attempt in range(9):
        ours, theirs = processes.Pipe()
        (job := processes.Process(target=_job, args=(tmp_path, theirs))).start()
        theirs.close()
        if attempt < 8 and max(held, default=0) < LONG - 5:
            for _ in range(draws.randint(1, 4)):
                ours.recv()
            time.sleep(draws.uniform(0, 0.05))
            job.kill()
        job.join()
        assert job.exitcode in (0, -signal.SIGKILL)
        held.append(_whole(tmp_path / "run"))
    results = _results(tmp_path / "run")
    assert held[-1] == LONG and not results["holes"] and results["restarts"]
    wanted = _run(_loop(tmp_path / "whole", updates=LONG), 0, LONG).lens.traces()
    for name in ("gain", "factors", "features", "step_size"):
        found = pl.read_parquet(tmp_path / f"run/{name}.parquet")
        assert_frame_equal(found, wanted[name], check_row_order=False)


# Restarts


@pytest.mark.parametrize("options", [{}, {"rate": 0.1}, {"weights": 2}, {"kind": SGD}])
def test_fresh_weights_leave_a_finished_run_alone(options, tmp_path):
    _run(_loop(tmp_path), 0, 12)
    before = _bytes(tmp_path)
    with pytest.raises(tdlens.UserError, match="that run is finished"):
        _run(_loop(tmp_path, **options), 0, 3)
    gc.collect()
    assert _bytes(tmp_path) == before


@pytest.mark.parametrize("updates", [12, None])
@pytest.mark.parametrize("weights", [1, 2])
def test_fresh_weights_begin_again_and_keep_the_unfinished_run(weights, updates, tmp_path):
    _run(_loop(tmp_path, updates=updates), 0, 7)
    with pytest.warns(UserWarning, match="begins again.* kept in .*superseded"):
        _run(_loop(tmp_path, weights=weights, updates=updates), 0, 3)
    assert [*map(_whole, [tmp_path, *tmp_path.glob("superseded/*")])] == [3, 7]


@pytest.mark.parametrize(
    ("options", "size", "updates", "words"),
    [
        ({"weights": 2}, 4, 3, "another network"),
        ({"weights": 2}, 4, 9, "another network"),
        ({"rate": 0.02}, 4, 9, r"Adam\(0.01\), and this Adam\(0.02\)"),
        ({}, 5, 3, "not known to be those of its update 3"),
        ({}, 5, 6, "not known to be those of its update 6"),
    ],
)
def test_another_runs_checkpoint_is_refused(options, size, updates, words, tmp_path):
    _run(_loop(tmp_path), 0, 6)
    before = _bytes(tmp_path)
    (other := _loop(None, **options)).run(updates, size)
    with pytest.raises(tdlens.UserError, match=words):
        _run(_loop(tmp_path, _checkpoint(other), **options), updates, 12)
    gc.collect()
    assert _bytes(tmp_path) == before


@pytest.mark.parametrize(("kind", "parts"), [(Adam, 2), (Adam, 1), (SGD, 1)])
def test_an_older_checkpoint_is_placed_by_its_weights_alone(kind, parts, tmp_path):
    loop = _run(_loop(tmp_path, kind=kind), 0, 6)
    checkpoint = _unnoticed(loop)[:parts]
    _run(loop, 6, 12)
    _run(_loop(tmp_path, checkpoint, kind), 6, 8)
    assert [*map(_whole, [tmp_path, *tmp_path.glob("superseded/*")])] == [8, 12]
    assert _results(tmp_path)["restarts"] == [6]


@pytest.mark.parametrize("when", ["before", "after"])
def test_weights_may_be_reset_around_a_checkpoint(when, tmp_path):
    loop = _run(_loop(tmp_path), 0, 4)
    if when == "before":
        loop.model[2].reset_parameters()
    checkpoint = _checkpoint(loop)
    _run(loop, 4, 7)
    for _ in range(2):
        loop = _loop(tmp_path, checkpoint)
        if when == "after":
            loop.model[2].reset_parameters()
        assert _whole(_run(loop, 4, 6).lens.save()) == 6


def test_delta_is_cut_back_to_a_checkpoint_in_mid_phase(tmp_path):
    loop = _loop(tmp_path)
    loop.run(4, size=60)
    checkpoint, wanted = _checkpoint(loop), loop.lens.traces()
    loop.run(4, size=60, start=4)
    found = _loop(tmp_path, checkpoint).run(1).traces()
    assert_frame_equal(found["delta_sums"].head(1), wanted["delta_sums"])
    assert_frame_equal(found["delta_by_age"], wanted["delta_by_age"])


@pytest.mark.parametrize(("kind", "hole", "end"), [(Adam, [4, 8], 10), (SGD, [4, None], 5)])
def test_a_hole_is_recorded_for_good(kind, hole, end, tmp_path):
    loop = _run(_loop(tmp_path / "live", kind=kind), 0, 3)
    folder = shutil.copytree(loop.lens.save(), tmp_path / "killed")
    with pytest.warns(UserWarning, match="the traces lack updates"):
        loop = _run(_loop(folder, _checkpoint(_run(loop, 3, 8)), kind), 8, 9)
    _run(_loop(folder, _checkpoint(loop), kind), 9, 10)
    results = _results(folder)
    assert (results["holes"], results["updates"]) == ([hole], end)
    assert _probed(folder) == [1, 2, 3, end - 1, end]
    assert sum("lack updates" in words for words in results["cautions"]) == 1


def test_a_run_is_not_called_finished_for_updates_that_were_never_saved(tmp_path):
    loop = _run(_loop(tmp_path / "live"), 0, 3)
    folder = shutil.copytree(loop.lens.save(), tmp_path / "killed")
    _run(_loop(folder, _checkpoint(_run(loop, 3, 12))), 12, 13).lens.save()
    assert _whole(folder) == 3


class Count(tdlens.Probe):
    count = 0

    def after(self, update, batch, result):
        self.count += 1

    def traces(self):
        return {"count": pl.DataFrame({"count": [self.count]})}


def test_a_restart_keeps_a_table_that_has_no_updates(tmp_path):
    loop = _run(_loop(tmp_path, probe=Count), 0, 3)
    _run(_loop(tmp_path, _checkpoint(loop), probe=Count), 3, 5)
    assert tdlens.load_traces(tmp_path, "count")["count"].to_list() == [3, 2]


def test_a_measure_that_a_restart_leaves_out_is_kept_aside(tmp_path):
    loop = _run(_loop(tmp_path, _checkpoint(_run(_loop(tmp_path), 0, 3))), 3, 4)
    loop.optimizer.step()
    assert not (_run(loop, 4, 5).lens.save() / "delta_sums.parquet").exists()
    assert [*map(_whole, tmp_path.glob("superseded/*"))] == [4]


# Damage, and older releases


@pytest.mark.parametrize("damage", [lambda path: os.truncate(path, 100), os.remove])
@pytest.mark.parametrize("name", ["gain.parquet", "record.json", "states.npz", "trail.npz"])
def test_a_damaged_file_is_named_with_no_word_of_dvc(name, damage, tmp_path):
    _run(_loop(tmp_path), 0, 2)
    damage(tmp_path / name)
    before, readers = _bytes(tmp_path), [lambda: _loop(tmp_path)]
    if name.endswith("npz"):
        assert _whole(tmp_path) == 2
    else:
        readers.append(lambda: tdlens.load_traces(tmp_path, "gain"))
    for read in readers:
        with pytest.raises(tdlens.UserError, match=f"{name} is (damaged|missing)") as refusal:
            read()
        assert "dvc" not in str(refusal.value).replace(str(tmp_path), "").lower()
    assert _bytes(tmp_path) == before


def test_every_file_has_a_version_and_a_newer_one_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("tdlens.lens.folder.files.FORMAT_VERSION", 2)
        _run(_loop(tmp_path), 0, 1)
    for name in ("states.npz", "trail.npz"):
        with np.load(tmp_path / name) as arrays:
            assert arrays["format_version"] == 2
    with pytest.raises(tdlens.UserError, match="Upgrade tdlens"):
        _loop(tmp_path)


def _released(commit, home):
    with tarfile.open(RELEASED / f"lens-{commit}.tar.xz") as archive:
        archive.extractall(home, filter="data")
    expected = json.loads((home / "expected.json").read_text())
    return {name: pl.DataFrame(columns) for name, columns in expected.items()}


def _resume_released(home, update):
    script, kept = runpy.run_path(str(RELEASED / "make_lens.py")), torch.load(home / "loop.pt")
    model, frozen = script["network"](), script["network"]()
    parts = model, Adam(model.parameters(), 0.01)
    for part, state in zip((frozen, *parts), (kept["frozen"], *kept[update]), strict=True):
        part.load_state_dict(state)
    options = script["OPTIONS"] | {"target": frozen, "folder": home / "run", "resume": True}
    lens = tdlens.Lens(*parts, tdlens.Episodes(*kept["arrays"]), **options)
    script["train"](lens, model, frozen, parts[1], kept["arrays"], range(update, 8))


@pytest.mark.parametrize("commit", ["2520add", "fcf6812"])
def test_a_released_folder_opens_whole(commit, tmp_path):
    expected = _released(commit, tmp_path)
    assert {"gain", "delta", "features"} <= expected.keys()
    for name, table in expected.items():
        found = tdlens.load_traces(tmp_path / "run", name).select(table.columns)
        assert_frame_equal(found, table, check_dtypes=False)


@pytest.mark.parametrize("update", [4, 6])
def test_a_folder_of_the_second_release_resumes(update, tmp_path):
    expected = _released("fcf6812", tmp_path)
    _resume_released(tmp_path, update)
    assert _whole(tmp_path / "run") == 8 and not _results(tmp_path / "run")["holes"]
    features = pl.read_parquet(tmp_path / "run/features.parquet")
    assert_frame_equal(features.head(4), expected["features"], rel_tol=1e-3)
    assert [*map(_whole, tmp_path.glob("run/superseded/*"))] == ([6] if update < 6 else [])


def test_an_old_folder_that_cannot_be_resumed_says_why(tmp_path):
    _released("2520add", tmp_path / "first")
    with pytest.raises(tdlens.UserError, match="first release"):
        _resume_released(tmp_path / "first", 6)
    _released("fcf6812", tmp_path)
    os.truncate(tmp_path / "run/states.npz", 100)
    with pytest.raises(tdlens.UserError, match=r"states\.npz is damaged"):
        _resume_released(tmp_path, 6)
