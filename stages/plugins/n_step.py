"""An example objective: n-step Q-learning. Name it as `"plugins.n_step:NStep(n=5)"`."""

from typing import Any

import numpy as np

import tdlens


class NStep(tdlens.Bootstrapped):
    """r + γ r′ + … + γⁿ max Q_θ⁻(s⁽ⁿ⁾, ·), over fewer steps where the episode ends sooner."""

    def __init__(self, *arguments: Any, n: int = 3) -> None:
        super().__init__(*arguments)
        self.n = n

    def _ahead(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The discounted rewards, the weight of the bootstrap term, and the row that gives it."""
        data = self.data
        steps, inside = data.neighbours(rows, np.arange(self.n))
        weights = np.cumprod(np.where(inside, data.discount[steps], 1), axis=1)
        rewards = np.where(inside, data.reward[steps], 0)
        paid = rewards[:, 0] + (rewards[:, 1:] * weights[:, :-1]).sum(axis=1)
        return paid, weights[:, -1], data.after(rows, inside.sum(axis=1))

    def targets(self, rows: np.ndarray) -> np.ndarray:
        paid, weight, last = self._ahead(rows)
        return paid + weight * self.frozen.values(last).max(axis=1)

    def prepare(self, rows: np.ndarray) -> None:
        """Optional: cache θ⁻'s values of the states that training is about to need."""
        self.frozen.fill(self._ahead(rows)[2])
