"""A few made-up steps in the form of a game's data, for trying a run out or timing it."""

import numpy as np
import torch

from tdlens.learning.frames import Frames
from tdlens.learning.networks import cut_for
from tdlens.learning.settings import Learning
from tdlens.learning.transitions import Transitions
from tdlens.store.rollouts import Rollout


def made_up(
    settings: Learning,
    frame: tuple[int, ...],
    actions: int,
    steps: int,
    ram: int = 128,
    expert_values: bool = True,
    device: torch.device | None = None,
) -> Transitions:
    """Episodes of up to 500 steps, which terminate."""
    rng, cut = np.random.default_rng(0), cut_for(settings.network, frame)
    lengths = np.array([len(part) for part in np.array_split(range(steps), 2 + steps // 500)])
    states = steps + len(lengths)
    rollout = Rollout(
        ram=rng.integers(256, size=(states, ram), dtype=np.uint8),
        expert_q=rng.random((states, actions), np.float32) * (1 if expert_values else np.nan),
        actions=rng.integers(actions, size=steps),
        rewards=rng.integers(2, size=steps).astype(np.float32),
        lengths=lengths,
        terminated=np.ones(len(lengths), bool),
    )
    store = rng.integers(
        256 if len(frame) > 1 else 2, size=(states + 1, *cut.shape), dtype=np.uint8
    )
    frames = Frames(torch.from_numpy(store.astype(cut.dtype, copy=False)).to(device))
    return Transitions.from_rollout(rollout, frames, cut.history, settings)
