"""Measures of rank, as pure functions of singular values sorted from large to small."""

import numpy as np
import torch
from torch import Tensor


def singular_values(matrix: Tensor | np.ndarray) -> np.ndarray:
    return torch.linalg.svdvals(torch.as_tensor(matrix).detach().cpu().double()).numpy()


def srank(values: np.ndarray, delta: float = 0.01) -> int:
    """The least k whose top k singular values hold 1 − δ of their sum; 0 for the zero matrix."""
    held = np.concatenate([[0], np.cumsum(values)])
    # The slack keeps rounding from deciding a tie, such as 99 of 100 equal values.
    return int(np.argmax(held >= (1 - delta - 1e-12) * held[-1]))


def singular_ratio(values: np.ndarray) -> float:
    """σ₁ over the value a fifth of the way down (the 102nd of 512); NaN where that is zero."""
    small = values[max(1, len(values) // 5) - 1] if len(values) >= 10 else values[-1]
    return float(values[0] / small) if small > 0 else float("nan")


def lyle_rank(values: np.ndarray, states: int, threshold: float = 0.01) -> int:
    """How many singular values of Φ/√n lie above the threshold."""
    return int((values / np.sqrt(states) > threshold).sum())


def entropy_rank(values: np.ndarray) -> float:
    """exp of the entropy of σ/Σσ (Roy and Vetterli); 0 for the zero matrix."""
    shares = values[values > 0] / values.sum()
    return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0


def dormant(activity: np.ndarray, threshold: float = 0.025) -> np.ndarray:
    """Which units of a layer have a mean |activation| of at most that share of the layer's."""
    return activity <= threshold * activity.mean()
