"""Curves by offset, in bins as wide as the stride at which the offsets were sampled.

With a stride of 4, offsets 11, 15, 19… share one set of samples, and 12, 16, 20… another. Drawn one
by one they make a sawtooth, whereas each bin holds every sample once.
"""

from collections.abc import Sequence

import numpy as np
import polars as pl

from tdlens.probes.base import NEAR
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.stored import Stored


def _strides(run: Stored) -> tuple[int, int]:
    near = run.setting("gain_stride")
    return near, run.setting("far_stride") or near


@np.errstate(invalid="ignore")
def centres(run: Stored, offsets: np.ndarray) -> np.ndarray:
    """The middle of each offset's bin. No bin holds both near and far offsets.

    Offsets that would not fill a bin join the one before, since alone they would be noisier.
    """
    distance, window = np.abs(offsets), run.setting("window")
    near = distance <= NEAR
    first, last = np.where(near, 1, NEAR + 1), np.where(near, min(NEAR, window), window)
    width = np.where(near, *_strides(run))
    bins = np.maximum((last - first + 1) // width, 1)
    place = np.minimum((distance - first) // width, bins - 1)
    low = first + place * width
    high = np.where(place == bins - 1, last, low + width - 1)
    return np.where(np.isfinite(offsets), np.sign(offsets) * (low + high) / 2, offsets) + 0.0


def binned(run: Stored, curve: pl.DataFrame) -> pl.DataFrame:
    """Each row moves to its bin's `x`, and figures average the rows that share one."""
    return curve.with_columns(x=centres(run, curve["x"].to_numpy()))


def note(arms: Sequence[Arm]) -> str:
    if any(_strides(run) != (1, 1) for arm in arms for run in arm.runs if run.has("gain")):
        return "Offsets that were sampled with a stride are averaged in bins as wide as the stride."
    return ""
