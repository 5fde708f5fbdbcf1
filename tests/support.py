"""Small datasets and runs that several test files share."""

import numpy as np
import torch

from tdlens.learning.fast.cuts import CUTS
from tdlens.learning.frames import Frames
from tdlens.learning.settings import Learning
from tdlens.learning.transitions import Transitions
from tdlens.planning.survey import KINDS
from tdlens.report.loading.stored import Stored
from tdlens.runs.fitting import Fitting
from tdlens.runs.kinds import SOURCES, OfflineRun
from tdlens.runs.training import Training
from tdlens.store.layout import RECORD, JobStore
from tdlens.store.records import Record, checksum
from tdlens.store.rollouts import Rollout
from tdlens.store.traces import write_traces

NO_PROBES = {"gain_period": 0, "delta": False, "feature_probes": 0}
ALL_PROBES = {
    "gain_period": 6,
    "window": 3,
    "single_after": 2,
    "lasting_lag": 3,
    "phases": 3,
    "distance_period": 8,
    "distance_samples": 16,
    "gradient_pairs": 8,
    "gradient_centres": 2,
    "feature_probes": 2,
    "feature_states": 24,
}


def dataset(
    lengths=(30, 20), terminated=None, rewards=None, store=None, actions=3, device="cpu", **settings
):
    """Random episodes. A `store` [states, features] makes states plain vectors."""
    rng, learning = np.random.default_rng(0), Learning.pick({"network": "small"} | settings)
    steps, states = sum(lengths), sum(lengths) + len(lengths)
    rollout = Rollout(
        ram=rng.integers(256, size=(states, 128), dtype=np.uint8),
        expert_q=rng.normal(size=(states, actions)).astype(np.float32),
        actions=rng.integers(actions, size=steps),
        rewards=np.array(rng.integers(-1, 3, size=steps) if rewards is None else rewards, float),
        lengths=np.array(lengths),
        terminated=np.array([True] * len(lengths) if terminated is None else terminated),
    )
    if store is None:
        frames = rng.integers(256, size=(states, 84, 84), dtype=np.uint8)
        cut, history = CUTS[learning.network](frames), 4
    else:
        cut, history = np.array(store, np.uint8)[:, None], 1
    padded = torch.from_numpy(np.concatenate([cut, np.zeros_like(cut[:1])])).to(device)
    return Transitions.from_rollout(rollout, Frames(padded), history, learning)


def vectors(lengths=(30, 20), **settings):
    """Episodes whose states are six small numbers, for the `mlp` network."""
    store = np.random.default_rng(1).integers(4, size=(sum(lengths) + len(lengths), 6))
    return dataset(lengths, store=store, **settings)


def fitting(data, updates, **settings):
    network = "mlp" if data.stacks.shape[1] == 1 else "small"
    values = {"network": network, "seed": 0, "batch_size": 8, "target_period": 5} | settings
    data.extras = {"state_bytes": range(8)}
    return Fitting(Training(data, OfflineRun.parse(values | {"updates": updates})))


def of_kind(source, values):
    """Those of these settings that such a run has."""
    groups = SOURCES[source].groups().values()
    known = {"game", "seed", *(key for group in groups for key in group.names())}
    return {key: value for key, value in values.items() if key in known}


def run_job(entry, values, space):
    """Run a job's module on flat settings."""
    (kind,) = (job for job in KINDS.values() if job.kind.entry == entry.__name__)
    return entry.run(kind.parse(values), space)


def trained(data, updates, **settings):
    loop = fitting(data, updates, **settings)
    while not loop.training.over:
        loop.advance()
    return loop.training


def stored(folder, traces, updates, **settings):
    """A finished run with these traces, as the report reads it."""
    folder.mkdir(parents=True, exist_ok=True)
    write_traces(folder, traces)
    sums = {path.name: checksum(path) for path in folder.glob("*.parquet")}
    settings = {"game": "Pong", "seed": 0} | settings
    Record("", settings, {}, "", "cpu", {}, {"updates": updates}, sums).write(folder / RECORD)
    return Stored.open(JobStore(folder.parent), folder.name)


def traces(training):
    return training.probes.traces()


def weights(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()]).cpu()


def files(folder):
    return {
        str(path.relative_to(folder)): path.read_bytes()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }


def differing(first, second):
    """The names of the files that two results of `files` disagree on."""
    return sorted(name for name in first | second if first.get(name) != second.get(name))
