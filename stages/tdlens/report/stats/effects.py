"""Effects: one number for each game and seed, with arithmetic that pairs them."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any, Self

import numpy as np

from tdlens.report.loading import measures as m
from tdlens.report.loading.results import Arm, Results, Scalar, Stored, Untestable
from tdlens.report.stats.intervals import student

_MUST_AGREE = ("network", "lr", "weight_decay", "gamma", "batch_size", "loss", "clip_rewards")
"""No claim is about these, so runs that differ in one cannot be compared."""


@dataclass(frozen=True)
class Effect:
    values: dict[tuple[str, int], float]
    diverged: frozenset[Stored] = frozenset()
    """The runs that would have counted, had they not diverged."""
    settings: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, arm: Arm, measure: Scalar) -> Self:
        return cls(
            {(run.game, run.seed): measure(run) for run in arm.runs},
            frozenset(arm.diverged),
            {key: arm[key] for key in _MUST_AGREE},
        )

    def __sub__(self, other: "Effect") -> "Effect":
        return combine(operator.sub, self, other)

    def __truediv__(self, other: "Effect") -> "Effect":
        return combine(lambda a, b: a / b if b > 0 else math.nan, self, other)

    def on(self, game: str) -> "Effect":
        return replace(
            self,
            values={key: value for key, value in self.values.items() if key[0] == game},
            diverged=frozenset(run for run in self.diverged if run.game == game),
        )

    def _known(self) -> dict[tuple[str, int], float]:
        return {key: value for key, value in sorted(self.values.items()) if math.isfinite(value)}

    def by_game(self) -> dict[str, float]:
        """Each game's mean over seeds."""
        games: dict[str, list[float]] = {}
        for (game, _), value in self._known().items():
            games.setdefault(game, []).append(value)
        return {game: float(np.mean(values)) for game, values in games.items()}

    def by_seed(self) -> np.ndarray:
        """Each seed's mean over games: seeds are the unit, and one seed's games share weights.

        Games are centred first, so that a seed that lacks one is not shifted by its absence.
        """
        known, games = self._known(), self.by_game()
        return np.array(
            [
                np.mean([v - games[g] for (g, s), v in known.items() if s == seed])
                + np.mean(list(games.values()))
                for seed in sorted({seed for _, seed in known})
            ]
        )


def combine(function: Callable[..., float], *effects: Effect) -> Effect:
    """Apply `function` for each game and seed that all the effects have."""
    first = effects[0]
    for other in effects:
        for key, value in first.settings.items():
            if other.settings.get(key, value) != value:
                raise Untestable(f"the runs that it compares differ in `{key}`")
    shared = [key for key in first.values if all(key in effect.values for effect in effects)]
    return Effect(
        {key: function(*(effect.values[key] for effect in effects)) for key in shared},
        frozenset().union(*(effect.diverged for effect in effects)),
        first.settings,
    )


def mean(arms: Sequence[Arm], measure: Scalar) -> Effect:
    """A measure, averaged over arms."""
    effects = [Effect.of(arm, measure) for arm in arms]
    return combine(lambda *values: float(np.mean(values)), *effects)


def difference(first: Arm, second: Arm, measure: Scalar) -> Effect:
    return Effect.of(first, measure) - Effect.of(second, measure)


def relative(first: Effect, second: Effect) -> Effect:
    """The difference over the game's mean size, which makes games comparable.

    A seed's own size would give exactly ±2 whenever the signs differ, and so hide the noise.
    """
    sizes = combine(lambda a, b: (abs(a) + abs(b)) / 2, first, second)
    games = sizes.by_game()
    scale = replace(sizes, values={key: games.get(key[0]) or 1.0 for key in sizes.values})
    return (first - second) / scale


def slope(
    arms: Sequence[Arm], key: str, measure: Scalar, axis: Callable[[float], float] = float
) -> Effect:
    """The least-squares slope of a measure across arms, against `axis` of their setting `key`."""
    xs = [axis(arm[key]) for arm in arms]
    centred = np.array(xs) - np.mean(xs)
    effects = [Effect.of(arm, measure) for arm in arms]
    return combine(lambda *ys: float(centred @ np.array(ys) / (centred @ centred)), *effects)


def score_gap(results: Results, first: Arm, second: Arm) -> Effect:
    """Scores can be compared only once one of the two agents has learnt something."""

    @cache
    def by_chance(game: str) -> float:
        return float(m.scores(results.experts[game], "random").mean())

    def lead(run: Stored) -> float:
        return m.final_score(run) - by_chance(run.game)

    leads = [Effect.of(arm, lead).by_seed() for arm in (first, second)]
    if not any(len(values) and student(values).low > 0 for values in leads):
        raise Untestable("neither agent has clearly beaten random play; it needs more `steps`")
    return relative(Effect.of(first, m.final_score), Effect.of(second, m.final_score))
