"""How a user describes their arrays of transitions."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdlens.errors import UserError

Array = np.ndarray | Tensor
_ARRAYS = ("states", "actions", "rewards", "next_states", "terminated", "truncated", "starts")


@dataclass(frozen=True, eq=False)
class Episodes:
    """Transitions in the order of time, as arrays [steps, …] or [steps, environments, …].

    Rewards and flags may have a last axis of 1, and actions may be one-hot.

    They are read at every update, so they may be a replay buffer that your loop goes on filling.

    Args:
        next_states: at an episode's end, its last state. Without them, each step leads to the
            state of the next.
        terminated, truncated: whether the step ended its episode, or the time limit cut it there.
        starts: whether the step is an episode's first, in place of `terminated`.
        autoreset: whether the step after each end only resets the environment, as in the vector
            environments of Gymnasium 1.
    """

    states: Array
    actions: Array
    rewards: Array
    next_states: Array | None = None
    terminated: Array | None = None
    truncated: Array | None = None
    _: KW_ONLY
    starts: Array | None = None
    autoreset: bool = False

    def __post_init__(self) -> None:
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays = {name: a for name, a in arrays.items() if a is not None or name in _ARRAYS[:3]}
        for name, array in arrays.items():
            if not isinstance(array, Array):
                raise UserError(
                    f"`{name}` must be an array or a tensor, not {type(array).__name__}."
                )
        if self.terminated is None and self.starts is None:
            raise UserError("Say where episodes end: give `terminated`, or else `starts`.")
        steps = tuple(self.rewards.shape)
        shared = all(tuple(a.shape[: len(steps)]) == steps for a in (self.states, self.actions))
        if len(steps) > 1 and steps[-1] == 1 and (len(steps) > 2 or not shared):
            steps = steps[:-1]
        for name in arrays.keys() - {"states", "next_states", "actions"}:
            if tuple(arrays[name].shape) == (*steps, 1):
                arrays[name] = arrays[name][..., 0]
                object.__setattr__(self, name, arrays[name])
        if len(steps) not in (1, 2) or 0 in steps:
            raise UserError(
                f"`rewards` must be [steps] or [steps, environments], not {list(steps)}."
            )
        state, action = (tuple(array.shape[len(steps) :]) for array in (self.states, self.actions))
        trailing = {"states": state, "next_states": state, "actions": action}
        for name, array in arrays.items():
            if tuple(array.shape) != (wanted := steps + trailing.get(name, ())):
                raise UserError(
                    f"`{name}` must be {list(wanted)}, not {list(array.shape)}, since `rewards` "
                    f"is {list(steps)}."
                )


def on_host(array: Any) -> np.ndarray:
    if not isinstance(array, Tensor):
        return np.asarray(array)
    return (array.float() if array.dtype == torch.bfloat16 else array).detach().cpu().numpy()
