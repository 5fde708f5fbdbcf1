"""Targets as pure functions of arrays.

Termination is a per-step discount: γ, or 0 on a terminal step. A step that the time limit cut
keeps its γ, and so its bootstrap term.
"""

from itertools import accumulate

import numpy as np


def one_step(rewards: np.ndarray, discounts: np.ndarray, next_values: np.ndarray) -> np.ndarray:
    """r + γ·v′, for arrays of one shape (the gain paper's eqs. 5, 6 and 12)."""
    return rewards + discounts * next_values


def lambda_returns(
    rewards: np.ndarray, next_values: np.ndarray, terminated: bool, gamma: float, lam: float
) -> np.ndarray:
    """The forward-view λ-returns of one episode (eq. 7). All arrays are [T].

    G_t = r_t + γ·((1 − λ)·v_{t+1} + λ·G_{t+1}), and G_T is v_T, or 0 after termination.
    """
    terms = rewards + gamma * (1 - lam) * next_values.astype(np.float64)
    terms[-1] = rewards[-1] + (0.0 if terminated else gamma * float(next_values[-1]))
    decay = gamma * lam
    backwards = accumulate(terms[::-1].tolist(), lambda later, term: term + decay * later)
    return np.array(list(backwards))[::-1]


def monte_carlo(rewards: np.ndarray, terminated: bool, gamma: float, tail: float) -> np.ndarray:
    """The discounted returns of one episode (eq. 1), [T].

    Where the time limit cut the episode, steps whose missing tail would weigh more than `tail`
    are NaN.
    """
    returns = lambda_returns(rewards, np.zeros(len(rewards)), True, gamma, 1.0)
    if not terminated:
        returns[gamma ** np.arange(len(rewards), 0, -1) > tail] = np.nan
    return returns


def n_step(
    rewards: np.ndarray, discounts: np.ndarray, inside: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sum windows [B, n] of steps, of which `inside` marks those in the first step's episode.

    Returns, each [B]: the discounted sum of rewards, the weight of the bootstrap value, and how
    many steps ahead the state that gives that value lies.
    """
    weights = np.cumprod(np.where(inside, discounts, 1.0), axis=1)
    paid = np.where(inside, rewards, 0.0)
    total = paid[:, 0] + (paid[:, 1:] * weights[:, :-1]).sum(axis=1)
    return total, weights[:, -1], inside.sum(axis=1)
