"""Environments: Atari, users' own, and the gridworld; and how episodes are played in them."""

from typing import Literal

FrameKind = Literal["auto", "picture", "grid", "vector"]
"""How observations are read."""
