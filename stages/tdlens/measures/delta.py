"""Δ (Bengio, Pineau and Precup, 2020): how far other states' updates move a prediction."""

import math

import numpy as np

from tdlens.measures.arrays import Array

MOMENTS = (
    "delta",
    "delta_abs",
    "delta_squared",
    "delta_cubed",
    "prediction",
    "prediction_squared",
)


def delta(before_this_visit: Array, after_last_visit: Array) -> Array:
    """Δ [n]: predictions just before an update that uses them, minus just after the last one."""
    return before_this_visit - after_last_visit


def moments(deltas: Array, predictions: Array) -> list[Array]:
    """The sums that `MOMENTS` names, of the revisits' Δ [m] and of all predictions [n]."""
    terms = (deltas, abs(deltas), deltas**2, deltas**3, predictions, predictions**2)
    return [term.sum() for term in terms]


def spread(sums: np.ndarray, squares: np.ndarray, samples: np.ndarray) -> float:
    """The standard deviation of predictions about their own phase's mean, which |Δ| is set against.

    Each argument is [phases]: the sum of the predictions, of their squares, and their number.
    """
    return math.sqrt(max(0, math.fsum(squares - sums**2 / samples)) / math.fsum(samples))
