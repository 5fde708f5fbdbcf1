"""A run on D*."""

from typing import Any

import numpy as np

from tdlens.atari.ram import state_bytes
from tdlens.errors import UserError
from tdlens.learning.settings import Learning
from tdlens.runs.dataset import load_dataset
from tdlens.runs.fitting import Fitting
from tdlens.runs.settings import Offline
from tdlens.runs.training import Training
from tdlens.store.workspace import Workspace


def run(values: dict[str, Any], space: Workspace) -> dict[str, Any]:
    settings = Offline.pick(values)
    data = load_dataset(space.inputs["rollout"], Learning.pick(values), space.shared, space.device)
    if settings.dataset_steps > (steps := data.usable.sum()):
        raise UserError(f"`dataset_steps` must be at most {steps}, the size of this dataset.")
    if settings.dataset_steps:
        data.usable[np.flatnonzero(data.usable)[settings.dataset_steps :]] = False
    training = Training(data, values, settings.updates, state_bytes(values["game"]))
    Fitting(training).run(space)
    return training.write(space.out)
