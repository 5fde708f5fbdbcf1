"""Whether a real gradient could be one more draw of a loss that has random targets or dropout."""

import math
from typing import NamedTuple

import numpy as np

from tdlens.lens.update.comparison import Comparison, without

_DRAWS = 16
_OUTLIER, _GROSS = 4, 12
"""Distances from the draws' mean, in their standard deviations."""
_STRIKES, _RARE = 3, 0.1
"""So many outliers decide, unless they are a smaller share of all checks."""
_CHANCE, _SKEW = 5, 0.25
"""A sum of k standard scores decides beyond `_CHANCE`·√k + `_SKEW`·k."""


class Drawn(NamedTuple):
    """Where one real gradient lies among the draws."""

    scale: float
    spread: float
    """As a share of the length of their mean."""
    outlier: bool
    gross: bool
    scores: np.ndarray
    """Standard scores along the gradient, and along a rise of all values."""


class Draws:
    """One gradient seldom tells a small error from noise, so this keeps count over all checks."""

    def __init__(self) -> None:
        self.count = self._outliers = 0
        self._scores = np.zeros(2)

    @staticmethod
    def of(comparison: Comparison) -> Drawn:
        objective = comparison.learner.objective
        targets = [objective.whole_targets(comparison.rows) for _ in range(_DRAWS + 1)]
        vectors = np.stack([comparison.real, *map(comparison.described, targets)])
        if (free := comparison.free(targets[0])) is None or not np.isfinite(vectors).all():
            return Drawn(1.0, 0.0, False, False, np.zeros(2))
        # The first draw only gives a direction. One that the others shared would favour them.
        real, pilot, *others = without(vectors, free)
        mean, draws = np.mean(others, axis=0), np.stack(others)
        scale, rounding = comparison.scale(mean, real), comparison.tolerance(targets[0], mean)
        error, spread = real / scale - mean, math.sqrt(draws.var(axis=0, ddof=1).sum())
        scores = np.zeros(2)
        for place, direction in enumerate((pilot, comparison.rise())):
            deviation = (draws @ direction).std(ddof=1) + rounding * np.linalg.norm(direction)
            scores[place] = error @ direction / deviation if deviation else 0
        excess = float(np.linalg.norm(error)) - rounding
        # Draws that repeat come from a rare choice, whose spread so few of them do not show.
        continuous = len(np.unique(draws, axis=0)) == _DRAWS
        return Drawn(
            scale,
            spread / max(float(np.linalg.norm(mean)), math.ulp(0)),
            outlier=excess > _OUTLIER * spread,
            gross=continuous and excess > _GROSS * spread,
            scores=scores.clip(-_OUTLIER, _OUTLIER),
        )

    def contradict(self, drawn: Drawn) -> bool:
        """Takes in one more check. Returns whether chance can no longer explain them."""
        self.count, self._outliers = self.count + 1, self._outliers + drawn.outlier
        self._scores += drawn.scores
        biased = np.abs(self._scores).max() > _CHANCE * math.sqrt(self.count) + _SKEW * self.count
        return drawn.gross or bool(biased) or self._outliers >= max(_STRIKES, _RARE * self.count)
