"""An interrupted job ends with the bytes of an unbroken one."""

import contextlib
import itertools
import os
import signal
import time
import tracemalloc

import numpy as np
import pytest
import torch

from project import wait_until
from support import (
    ALL_PROBES,
    NO_PROBES,
    differing,
    files,
    fitting,
    of_kind,
    run_job,
    vectors,
    weights,
)
from tdlens.expert import job as expert
from tdlens.learning.frames import Frames
from tdlens.learning.target_network import TargetNetwork
from tdlens.rollouts import job as rollouts
from tdlens.runs import gridworld, offline, online
from tdlens.store.checkpoint import load_checkpoint, save_checkpoint
from tdlens.store.workspace import Workspace

RUN = ALL_PROBES | {"game": "MsPacman", "seed": 0, "network": "small", "batch_size": 4}
RUN |= {"updates": 24, "target_period": 3}
EXPERT = {"game": "Qbert", "seed": 0, "network": "small", "n_step": 3, "lr": 1e-3, "batch_size": 4}
EXPERT |= {"update_period": 8, "target_period": 30, "warmup": 20, "replay": 70, "steps": 140}
EXPERT |= {"evaluation_episodes": 1, "evaluation_epsilon": 0.1, "max_frames": 240}
ONLINE = {"game": "Assault", "steps": 130, "warmup": 30, "buffer": 64, "max_frames": 240}
ONLINE |= {"updates_per_step": 0.25, "withhold": 0.3, "evaluations": 2, "evaluation_episodes": 1}
OWN = {"network": "plugins.mine:noisy", "optimizer": "torch.optim:AdamW", "gradient_pairs": 0}
OWN |= {"objective": "plugins.n_step:NStep", "probe": "plugins.mine:Largest"}
VARIANTS = {"double": True, "tau": 0.3, "n_step": 2, "optimizer": "plugins.muon:muon"}
MINATAR = {"environment": "MinAtar/Breakout-v1", "network": "grid", "distance_period": 0}
JOBS = {
    "expert": (expert, EXPERT),
    "several emulators": (expert, EXPERT | {"emulators": 3}),
    "sampled": (offline, RUN | {"gain_samples": 2, "gain_stride": 2, "delta_states": 0.5}),
    "q_learning": (offline, RUN | {"reset_period": 10}),
    "td_lambda": (offline, RUN | {"objective": "td_lambda", "optimizer": "momentum"}),
    "labels": (offline, RUN | {"objective": "random_labels", "optimizer": "rmsprop"}),
    "plug-ins": (offline, RUN | OWN),
    "variants": (offline, RUN | VARIANTS),
    "own soft target": (offline, RUN | {"objective": "plugins.variants:Averaging"}),
    "MinAtar": (online, of_kind("online", RUN | ONLINE | MINATAR)),
    "online": (online, of_kind("online", RUN | ONLINE | {"epsilon_steps": 20})),
    "maze": (gridworld, RUN | {"network": "mlp", "maze_side": 4, "maze_steps": 100, "gamma": 0.9}),
}


class Interrupted(Exception):
    pass


class Shaky(Workspace):
    """Saves once the work reaches `stop`, goes on for one tick, and then breaks off."""

    stop, stopping = 2, False

    def tick(self, state, done):
        if self.stopping:
            raise Interrupted
        if done >= self.stop:
            save_checkpoint(state, self.folder / "checkpoint.npz")
            self.stopping = True


@pytest.mark.parametrize("name", JOBS)
def test_a_job_resumes_from_seeded_points(name, inside, tmp_path, capsys):
    entry, values = JOBS[name]
    inputs = {"rollout": inside.root / "data/tiny/rollouts/MsPacman/seed0.h5"}
    whole = run_job(entry, values, Workspace(tmp_path / "whole", tmp_path, inputs))
    for stop in np.random.default_rng(len(name)).uniform([0.1, 0.5], [0.4, 0.8]):
        space = Shaky(tmp_path / "broken", tmp_path, inputs)
        space.stop = stop
        with pytest.raises(Interrupted):
            run_job(entry, values, space)
    assert run_job(entry, values, Workspace(tmp_path / "broken", tmp_path, inputs)) == whole
    assert capsys.readouterr().out.count("Resumed") == 2
    assert differing(files(tmp_path / "whole/out"), files(tmp_path / "broken/out")) == []


def test_a_rollout_keeps_its_finished_episodes(finished, tmp_path):
    values = {"game": "MsPacman", "seed": 3, "steps": 150, "max_frames": 240}
    inputs = {"expert": finished.root / "data/tiny/experts/MsPacman/weights.safetensors"}

    def interrupt(done):
        if done > 0.5:
            raise Interrupted

    run_job(rollouts, values, Workspace(tmp_path / "whole", tmp_path, inputs))
    with pytest.raises(Interrupted):
        run_job(
            rollouts, values, Workspace(tmp_path / "broken", tmp_path, inputs, report=interrupt)
        )
    kept, torn = sorted(tmp_path.glob("broken/*.npz"))
    torn.write_bytes(torn.read_bytes()[:1000])
    written = kept.stat().st_mtime_ns
    run_job(rollouts, values, Workspace(tmp_path / "broken", tmp_path, inputs))
    assert kept.stat().st_mtime_ns == written
    assert differing(files(tmp_path / "whole/out"), files(tmp_path / "broken/out")) == []


def test_dvc_repro_survives_each_signal(project, tmp_path):
    project.study({"updates": 600, "gain_period": 300}, {"source": "online", "steps": 640,
                  "gain_period": 300})  # fmt: skip
    with project.params() as params:
        params["execution"].update(checkpoint_seconds=0, workers=2)
    unbroken, rng = project.copy(tmp_path / "unbroken"), np.random.default_rng(0)
    unbroken.runs()

    def checkpoints():
        with contextlib.suppress(FileNotFoundError):
            return {p.stat().st_mtime_ns for p in project.root.glob(".work/*/*/checkpoint.npz")}
        return set()

    # A terminal signals the whole group; `kill` and a scheduler may reach DVC alone.
    for send, number in (
        (os.killpg, signal.SIGINT),
        (os.kill, signal.SIGTERM),
        (os.killpg, signal.SIGKILL),
    ):
        old, process = checkpoints(), project.start("dvc", "repro", "runs")
        wait_until(lambda old=old: checkpoints() - old)
        time.sleep(rng.uniform(0, 0.2))
        send(process.pid, number)
        process.communicate()
        assert process.returncode
        wait_until(lambda: not project.processes())
    (project.root / "dvc.lock").unlink()
    stages = project.repro("runs")
    assert (stages["experts"], stages["rollouts"]) == ((0, 1), (0, 1))
    assert any("Resumed" in log.read_text() for log in project.root.glob(".work/logs/*"))
    assert differing(project.files(), unbroken.files()) == []


def test_a_large_buffer_is_restored_without_a_second_copy(tmp_path):
    state = Frames(torch.randint(256, (20_000, 49, 100), dtype=torch.uint8))
    save_checkpoint(state, tmp_path / "checkpoint.npz")
    restored = Frames(torch.zeros_like(state.store))
    tracemalloc.start()
    assert load_checkpoint(restored, tmp_path / "checkpoint.npz")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert restored.store.equal(state.store)
    assert peak < 0.2 * state.store.nbytes


@pytest.mark.parametrize("ticks", [1, 2, 3, 4, 5])
def test_a_resume_repeats_no_part_of_a_refresh(ticks, tmp_path, monkeypatch):
    monkeypatch.setattr("tdlens.learning.objectives._ROWS_AT_ONCE", 8)  # Each episode is a part.
    computed, compute = [], TargetNetwork._compute
    monkeypatch.setattr(TargetNetwork, "_compute", lambda f, r: computed.extend(r) or compute(f, r))

    def attempt(folder, stop=-1):
        class Stopping(Workspace):
            def tick(self, state, done):
                if next(countdown) == 1:
                    save_checkpoint(state, self.folder / "checkpoint.npz")
                    raise Interrupted

        countdown = itertools.count(stop, -1)
        loop = fitting(
            vectors((9, 8, 7)), 10, objective="td_lambda", **{"lambda": 0.5}, **NO_PROBES
        )
        loop.run(Stopping(tmp_path / folder, tmp_path))
        return weights(loop.training.learner.network)

    whole = attempt("whole")
    assert len(computed) == 2 * 24
    with pytest.raises(Interrupted):
        attempt("broken", ticks)
    assert attempt("broken").equal(whole)
    assert len(computed) == 4 * 24
