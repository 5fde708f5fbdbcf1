"""Any Gymnasium observation as one of the two kinds that networks read."""

from typing import Any

import cv2
import numpy as np
from gymnasium import spaces

from tdlens.envs.settings import SIDE
from tdlens.errors import UserError


class Observations:
    """Pictures become 84×84 grey bytes. Anything else is flattened to a float32 vector."""

    def __init__(self, space: spaces.Space[Any], owner: str) -> None:
        self.space, shape = space, space.shape or ()
        self.pictures = (
            isinstance(space, spaces.Box)
            and space.dtype == np.uint8
            and len(shape) >= 2
            and space.high.max() == 255
        )
        if self.pictures and shape[2:] not in ((), (1,), (3,)):
            raise UserError(
                f"{owner} has pictures of shape {shape}. They must be [height, width] or "
                "[height, width, 3], one frame each; tdlens stacks them itself."
            )
        if not space.is_np_flattenable:
            raise UserError(f"{owner} has observations of no fixed size: {space}.")
        self.shape: tuple[int, ...] = (SIDE, SIDE) if self.pictures else (spaces.flatdim(space),)

    def __call__(self, observation: Any) -> np.ndarray:
        if not self.pictures:
            return np.array(spaces.flatten(self.space, observation), np.float32)
        picture = np.ascontiguousarray(observation)
        if picture.shape[2:] == (3,):
            picture = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        return cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)


def discrete(space: spaces.Space[Any], owner: str) -> spaces.Discrete:
    if not isinstance(space, spaces.Discrete):
        raise UserError(f"{owner} has the actions {space}, but Q-learning needs `Discrete` ones.")
    return space
