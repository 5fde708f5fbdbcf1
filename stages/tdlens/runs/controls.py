"""Two controls of a run on fixed data: episodes that it never trains on, and shuffled states."""

import copy

import numpy as np

from tdlens.errors import UserError
from tdlens.learning.transitions import Transitions
from tdlens.seeding import stream


def shuffle_states(data: Transitions, seed: int) -> None:
    """Give each state another state's frames. Actions, rewards and order stay."""
    trained = np.isin(data.episode, data.episode[data.usable])
    cycle = stream(seed, "shuffled states").permutation(np.flatnonzero(trained))
    stacks = data.stacks.copy()
    stacks[cycle] = data.stacks[np.roll(cycle, 1)]
    data.stacks = stacks


def split_off(data: Transitions, steps: int) -> Transitions:
    """Take the last episodes out of training, for a dataset that has no expert to play more."""
    rows = np.flatnonzero(data.usable)
    last = data.episode >= data.episode[rows[-min(steps, len(rows))]]
    if (taken := int((data.usable & last).sum())) > len(rows) / 2:
        raise UserError(
            f"Holding out {steps:,} steps in whole episodes would take {taken:,} of this dataset's "
            f"{len(rows):,}. Lower `rollouts.held_out`, or set it to 0."
        )
    held_out = copy.copy(data)
    held_out.usable, data.usable = data.usable & last, data.usable & ~last
    return held_out


def spare_steps(data: Transitions, kept: int) -> int:
    """Those of as many last episodes as make at most a fifth, and leave `kept` steps."""
    episodes = data.episode[data.usable]
    tails = np.cumsum(np.unique(episodes, return_counts=True)[1][::-1])
    return int(tails[tails <= min(len(episodes) // 5, len(episodes) - kept)].max(initial=0))
