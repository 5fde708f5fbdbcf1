"""Runs an hour through the real pool, on a made-up dataset in a scratch project."""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np

from tdlens.bench.ours import ACTIONS, Contestant, rate
from tdlens.errors import UserError
from tdlens.fanout.job import Input, Job, Plan, pin
from tdlens.fanout.pool import run_locally
from tdlens.fanout.settings import Execution
from tdlens.fanout.stage import work_lock
from tdlens.runs.kinds import OfflineRun
from tdlens.store import layout
from tdlens.store.records import Record, checksum
from tdlens.store.rollouts import Episode, write_rollout

_RUNS, _STEPS = 2, 2000
_SETTINGS = {"game": "MsPacman", "network": "small", "updates": 1000, "target_period": 100}
_SETTINGS |= {"gain_period": 100, "feature_probes": 2}


def _dataset(source: Input) -> None:
    rng = np.random.default_rng(0)
    frames, ram = (
        rng.integers(256, size=(_STEPS + 1, *s), dtype=np.uint8) for s in ((84, 84), (128,))
    )
    values, actions = rng.random((_STEPS + 1, ACTIONS)), rng.integers(ACTIONS, size=_STEPS)
    episode = Episode(frames, ram, values, actions, rng.random(_STEPS), True, 0)
    source.path.parent.mkdir(parents=True)
    results = {"digest": write_rollout(source.path, [episode], {})}
    record = Record("", {}, {}, "", "cpu", {}, results, {source.file: checksum(source.path)})
    record.write(source.store.path(source.job, layout.RECORD))


def pool(workers: int) -> Contestant:
    project, source = (
        tempfile.TemporaryDirectory(),
        Input(layout.imported(), "noise", layout.ROLLOUT),
    )
    jobs = [
        Job(f"seed{seed}", OfflineRun.parse(_SETTINGS | {"seed": seed}), {"rollout": source})
        for seed in range(_RUNS)
    ]
    with contextlib.chdir(project.name):
        _dataset(source)

    def work() -> None:
        with contextlib.chdir(project.name), work_lock():
            shutil.rmtree(layout.FINISHED, ignore_errors=True)
            tasks = pin(Plan("bench", layout.JobStore(Path()), jobs))
            for _, failure in run_locally(tasks, Execution(workers=workers), lambda _: None):
                if failure:
                    raise UserError(failure)

    return rate(3600 * _RUNS, work)
