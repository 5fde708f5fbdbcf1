"""The settings of a run with `source: theory`. `params.yaml` explains each key."""

from typing import Annotated

from pydantic import Field

from tdlens.settings import BelowOne, Count, Positive, Settings


class Theory(Settings):
    theory_gamma: BelowOne = 0.95
    theory_iterations: Annotated[Count, Field(ge=3)] = 100
    kernel_width: Positive = 2.0
    kernel_ridge: Positive = 0.1
    linear_layers: Annotated[Count, Field(ge=3, le=20)] = 3
    linear_scale: Positive = 0.3
    linear_lr: Positive = 0.2
    linear_steps: Count = 200
