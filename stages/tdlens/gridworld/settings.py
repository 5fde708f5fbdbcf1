"""The maze's settings, and those of the two simulated models. `params.yaml` explains each key."""

from typing import Annotated

from pydantic import Field

from tdlens.settings import BelowOne, Count, Positive, Probability, Settings


class Maze(Settings):
    maze_side: Annotated[Count, Field(ge=3, le=48)] = 16
    maze_walls: Annotated[float, Field(ge=0, le=0.4)] = 0.2
    maze_noise: Probability = 0.05
    maze_limit: Count = 100
    maze_steps: Count = 20_000


class Theory(Settings):
    theory_gamma: BelowOne = 0.95
    theory_iterations: Annotated[Count, Field(ge=3)] = 100
    kernel_width: Positive = 2.0
    kernel_ridge: Positive = 0.1
    linear_layers: Annotated[Count, Field(ge=3, le=20)] = 3
    linear_scale: Positive = 0.3
    linear_lr: Positive = 0.2
    linear_steps: Count = 200
