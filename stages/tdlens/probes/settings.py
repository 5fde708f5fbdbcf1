"""What is measured, and how often. `params.yaml` explains each key."""

from typing import Annotated

from pydantic import AfterValidator, Field

from tdlens import plugins
from tdlens.settings import Count, NonNegative, Settings, Whole

BURN_IN = 0.2
"""The share of training that claims and pooled curves leave out: all networks start out alike."""
NEAR = 10
"""The most steps by which a near transition lies from the updated one. The rest are far."""


def _paths(value: str) -> str:
    for path in plugins.split(value):
        plugins.parse(path)
    return value


class Probing(Settings):
    gain_period: Whole = 500
    gain_samples: Whole = 0
    gain_stride: Annotated[Count, Field(le=1000)] = 1
    far_stride: Annotated[Whole, Field(le=1000)] = 0
    window: Annotated[Count, Field(le=1000)] = 30
    single: bool = True
    single_stride: Count = 1
    single_after: Whole = 100
    baseline_samples: Annotated[Count, Field(le=1000)] = 4
    lasting_lag: Count = 30
    delta: bool = True
    delta_states: Annotated[float, Field(gt=0, le=1)] = 1.0
    phases: Annotated[Count, Field(le=1000)] = 50
    distance_period: Whole = 0
    distance_samples: Count = 2048
    gradient_pairs: Whole = 0
    gradient_centres: Count = 256
    feature_probes: Whole = 50
    feature_states: Count = 2048
    snapshot_update: Whole = 100_000
    srank_delta: Annotated[float, Field(gt=0, lt=1)] = 0.01
    lyle_threshold: NonNegative = 0.01
    dormant_threshold: NonNegative = 0.025
    interference_probes: Whole = 0
    interference_samples: Annotated[Count, Field(ge=2, le=4096)] = 128
    churn_period: Whole = 0
    capacity_probes: Whole = 0
    capacity_steps: Annotated[Count, Field(le=10**6)] = 200
    fixed_states: Annotated[Count, Field(ge=2)] = 512
    held_out_probes: Annotated[Count, Field(le=1000)] = 10
    probe: Annotated[str, AfterValidator(_paths)] = ""
