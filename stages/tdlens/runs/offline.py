"""A run on D*."""

from typing import Any

import numpy as np

from tdlens.envs.ram import state_bytes
from tdlens.errors import UserError
from tdlens.runs.dataset import load_dataset
from tdlens.runs.fitting import Fitting
from tdlens.runs.kinds import OfflineRun
from tdlens.runs.training import Training
from tdlens.store.workspace import Workspace


def run(values: dict[str, Any], space: Workspace) -> dict[str, Any]:
    run = OfflineRun.parse(values)
    data = load_dataset(space.inputs["rollout"], run.learning, space.shared, space.device)
    data.extras = {"state_bytes": state_bytes(run.game)}
    if (kept := run.length.dataset_steps) > (steps := data.usable.sum()):
        raise UserError(f"`dataset_steps` must be at most {steps}, the size of this dataset.")
    if kept:
        data.usable[np.flatnonzero(data.usable)[kept:]] = False
    Fitting(training := Training(data, run)).run(space)
    return training.write(space.out)
