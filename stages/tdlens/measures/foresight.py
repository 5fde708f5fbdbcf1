"""Foresight: whether a value function sees rewards coming, on episodes that it never trained on."""

import numpy as np


def less_group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """What is left of `values` [n] after the best prediction from `groups` [n] alone."""
    means = np.bincount(groups, values) / np.maximum(np.bincount(groups), 1)
    return values - means[groups]


def foresight(
    values: np.ndarray,
    actions: np.ndarray,
    rewards: np.ndarray,
    discounts: np.ndarray,
    successors: np.ndarray,
) -> float:
    """The correlation of the reward with the drop in value, Q(s, a) − γ·Q(s′, a′).

    All arrays are [n]. `values` are Q(s, a), and `successors` tell where in them each Q(s′, a′)
    lies, or are −1 if there is no a′. Each action's mean value is taken off first. Otherwise a
    constant would score 1 wherever the reward comes at an episode's end.
    """
    centred = less_group_means(values, actions)
    later = np.where(successors >= 0, centred[successors], np.nan)
    drops = centred - np.where(discounts > 0, discounts * later, 0)
    known = ~np.isnan(drops)  # A step that the time limit cut has no a′.
    drops, rewards = drops[known], rewards[known]
    if len(drops) < 2 or not np.ptp(rewards):
        return float("nan")
    varies = drops.std() > 1e-6 * np.abs(values).max()
    return float(np.corrcoef(drops, rewards)[0, 1]) if varies else 0.0
