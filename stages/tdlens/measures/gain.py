"""Gain (Bengio, Pineau and Precup, 2020, eq. 9), its two factors, and reach.

An update takes θ to θ′. Arrays [B, K] have a row for each sample t of its minibatch, and a column
for each transition t+k that is scored. `own` is the column of k = 0. Targets y are held fixed.
"""

import numpy as np


def gain(losses_before: np.ndarray, losses_after: np.ndarray) -> np.ndarray:
    """ℓ(θ; t+k) − ℓ(θ′; t+k), for losses of any one shape. Above 0, the update helped."""
    return losses_before - losses_after


def error_product(errors: np.ndarray, own: int) -> np.ndarray:
    """δ_t·δ_{t+k} as [B, K], from the errors δ = Q_θ − y [B, K]. The first factor of gain."""
    return errors[:, [own]] * errors


def movement(errors: np.ndarray, own: int, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """−sign(δ_t)·(Q_θ′ − Q_θ) as [B, K], where θ′ is a step on sample t alone.

    Of the predictions Q(s_{t+k}, a_{t+k}), it is the second factor of gain. Of the output that the
    step updated, Q(s_{t+k}, a_t), it is what reach is made from.
    """
    return -np.sign(errors[:, [own]]) * (after - before)


def reach(mean_movement: np.ndarray, at_own: float) -> np.ndarray:
    """The mean movement at each offset [K] over that at k = 0. NaN unless that is positive."""
    return mean_movement / at_own if at_own > 0 else np.full_like(mean_movement, np.nan)


def centred_reach(near: float, unrelated: float) -> float:
    """(near − unrelated) / (1 − unrelated): near reach, less the shift that all states share.

    It is 0 for a table with any shared bias, and 1 if neighbours move as far as s_t does.
    """
    return (near - unrelated) / (1 - unrelated) if unrelated < 1 else float("nan")


def sums_by_offset(values: np.ndarray | int, counted: np.ndarray, offsets: int) -> np.ndarray:
    """Sums [scorings, offsets + 1] of the values [B, K] where `counted` [scorings, B, K].

    The columns after the first `offsets` are draws of the baseline, and share the last sum.
    """
    sums = np.where(counted, values, 0).sum(axis=1)
    return np.add.reduceat(sums, np.arange(offsets + 1), axis=1)
