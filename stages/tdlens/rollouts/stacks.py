"""Datasets that were recorded behind a wrapper that stacks frames."""

from typing import Any

import numpy as np
from gymnasium import spaces

from tdlens.envs.observations import SMALL, is_bytes
from tdlens.errors import UserError


def stack_axis(space: spaces.Space[Any]) -> int | None:
    """Of [frames, height, width], the same with colours last, or [height, width, frames]."""
    shape = space.shape or ()
    if not is_bytes(space) or len(shape) < 3:
        return None
    if len(shape) == 4 or (shape[0] < SMALL < min(shape[1:]) and shape[2] > 3):
        return 0
    return 2 if shape[2] not in (1, 3) and shape[2] < SMALL < min(shape[:2]) else None


def frame_space(space: spaces.Space[Any], axis: int) -> spaces.Box:
    shape = [side for place, side in enumerate(space.shape or ()) if place != axis]
    return spaces.Box(0, 255, shape, np.uint8)


def newest_frames(stacks: Any, axis: int, owner: str) -> np.ndarray:
    """One frame for each of an episode's stacks. They must slide by one, oldest frame first."""
    frames = np.moveaxis(np.asarray(stacks), axis + 1, 1)
    if not np.array_equal(frames[1:, :-1], frames[:-1, 1:]):
        raise UserError(
            f"{owner} has observations {list(np.shape(stacks)[1:])}, which are neither single "
            "pictures nor stacks that gain one frame at each step. To keep them whole, pass "
            "`--observations grid` or `--observations vector`."
        )
    return frames[:, -1]
