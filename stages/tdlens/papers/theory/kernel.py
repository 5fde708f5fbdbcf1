"""The poster's kernel-regression model of fitted iteration.

Q_{k+1} = A(R + γP·Q_k) with A = G(cI + G)⁻¹. From Q_0 = 0 this is Q_k = A·M_k·R, where
M_k = Σ_{i<k} Sⁱ and S = γPA. If S is positive semi-definite, M_k's singular values draw apart at
every step; otherwise they need not.
"""

from collections.abc import Iterator

import numpy as np

from tdlens.envs.gridworld import Gridworld
from tdlens.runs.settings import Theory


def smoother(gram: np.ndarray, ridge: float) -> np.ndarray:
    """A = G(cI + G)⁻¹."""
    return np.linalg.solve(ridge * np.eye(len(gram)) + gram, gram)


def partial_sums(s: np.ndarray, count: int) -> Iterator[np.ndarray]:
    """M_1, …, M_count."""
    total = np.zeros_like(s)
    for _ in range(count):
        yield (total := np.eye(len(s)) + s @ total)


def cases(env: Gridworld, settings: Theory) -> dict[str, np.ndarray]:
    """S where the result is guaranteed, on the gridworld itself, and where it fails."""
    gamma, ridge, width = settings.theory_gamma, settings.kernel_ridge, settings.kernel_width
    # A lazy random walk is symmetric and semi-definite, and commutes with its own powers.
    walk = (np.eye(len(env.cells)) + env.transitions.mean(axis=1)) / 2
    diffusion = np.linalg.matrix_power(walk, max(1, round(4 * width**2)))
    greedy = env.optimal_q(gamma).argmax(axis=1)[: env.goal]
    optimal = env.transitions[np.arange(env.goal), greedy, : env.goal]
    places = np.array(env.cells[: env.goal])
    gaussian = np.exp(-((places[:, None] - places) ** 2).sum(axis=2) / (2 * width**2))
    return {
        "commuting": gamma * walk @ smoother(diffusion, ridge),
        "gridworld": gamma * optimal @ smoother(gaussian, ridge),
        "counterexample": np.diag([0.3, -0.9]),
    }
