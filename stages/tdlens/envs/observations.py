"""Any Gymnasium observation as one of the three kinds of frame that networks read."""

from typing import Any

import cv2
import numpy as np
from gymnasium import spaces

from tdlens.envs.settings import SIDE
from tdlens.errors import UserError

SMALL = 32
"""The most cells along a side of what is taken for a grid without being called one."""
_CODES = 64
"""Bytes below this are taken for codes of objects, which no picture's colours all are."""


class Observations:
    """A `picture` becomes 84×84 grey bytes, and a `vector` flat float32. A `grid` keeps its values,
    as [height, width, channels].

    `first` is an observation, which tells codes from colours. `kind` is one of the three, or
    `auto`. Under `auto`, a small array that is not of bytes from 0 to 255 is a grid if `grids`.
    """

    def __init__(
        self,
        space: spaces.Space[Any],
        owner: str,
        first: Any,
        kind: str = "auto",
        grids: bool = False,
    ) -> None:
        self.part = None
        """The one entry of a dictionary that is read, where others, such as text, cannot be."""
        if isinstance(space, spaces.Dict) and "image" in space.spaces and not _flattens(space):
            self.part, space, first = "image", space["image"], first["image"]
        if not _flattens(space):
            raise UserError(f"{owner} has observations of no fixed size: {space}.")
        self.space, shape = space, space.shape or ()
        self.kind = _kind(space, first, grids) if kind == "auto" else kind
        self.shape: tuple[int, ...] = (spaces.flatdim(space),)
        if self.kind == "picture":
            if not (is_bytes(space) and len(shape) >= 2 and shape[2:] in ((), (1,), (3,))):
                raise UserError(
                    f"{owner} has pictures of shape {shape}. They must be bytes [height, width] or "
                    "[height, width, 3], one frame each; tdlens stacks them itself."
                )
            self.shape = (SIDE, SIDE)
        if self.kind == "grid":
            if not _is_array(space):
                raise UserError(
                    f"{owner} has the observations {space}, but a grid must be [height, width] or "
                    "[height, width, channels], with sides of 3 or more."
                )
            self.shape = (*shape, 1)[:3]

    def __call__(self, observation: Any) -> np.ndarray:
        observation = observation[self.part] if self.part else observation
        if self.kind == "vector":
            return np.array(spaces.flatten(self.space, observation), np.float32)
        if self.kind == "grid":
            small = self.space.dtype in (bool, np.uint8)
            return np.array(observation, np.uint8 if small else np.float32).reshape(self.shape)
        picture = np.ascontiguousarray(observation)
        if picture.shape[2:] == (3,):
            picture = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)
        return cv2.resize(picture, (SIDE, SIDE), interpolation=cv2.INTER_AREA)

    def cautions(self, remedy: str = "set `observations: grid`") -> list[str]:
        """What the conversion loses that its user may not expect."""
        shape, found = self.space.shape or (), []
        if self.part:
            found.append("only the `image` of its observations is read.")
        if self.kind == "picture" and shape[2:] == (3,) and max(shape) <= SMALL:
            found.append(
                f"its observations {list(shape)} are read as pictures, and turned grey. If they "
                f"are codes of objects, {remedy}."
            )
        return found


def _flattens(space: spaces.Space[Any]) -> bool:
    try:
        return space.is_np_flattenable
    except NotImplementedError:  # A package's own kind of space.
        return False


def is_bytes(space: spaces.Space[Any]) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and space.high.max() == 255


def _is_array(space: spaces.Space[Any]) -> bool:
    shape = space.shape or ()
    return len(shape) in (2, 3) and min(shape[:2]) >= 3


def _kind(space: spaces.Space[Any], first: Any, grids: bool) -> str:
    shape = space.shape or ()
    small = _is_array(space) and max(shape[:2]) <= SMALL
    if not (is_bytes(space) and len(shape) >= 2):
        return "grid" if small and grids else "vector"
    if not small or shape[2:] in ((), (1,)):
        return "picture"
    if shape[2] == 3:
        return "grid" if 0 < np.max(first) < _CODES else "picture"
    return "grid" if shape[2] <= SMALL else "picture"


def discrete(space: spaces.Space[Any], owner: str) -> spaces.Discrete:
    if not isinstance(space, spaces.Discrete):
        raise UserError(f"{owner} has the actions {space}, but Q-learning needs `Discrete` ones.")
    return space
