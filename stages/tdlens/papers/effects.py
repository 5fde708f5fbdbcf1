"""Effects and measures that the claims of several topics share."""

import math

from tdlens.papers.arms import ONE_STEP
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Scalar, Untestable
from tdlens.report.stats.effects import Effect, means, relative


def log_of(measure: Scalar) -> Scalar:
    return lambda run: math.log(value) if (value := measure(run)) > 0 else math.nan


def rmsprop_against_adam(results: Results, measure: Scalar) -> Effect:
    """Their relative difference in policy evaluation."""
    sides = (results.pool("evaluation", ONE_STEP, [way]) for way in ("rmsprop", "adam"))
    return relative(*means(measure, "objective", *sides))


def score_gap(first: Arm, second: Arm) -> Effect:
    return relative(*(Effect.of(arm, m.final_score) for arm in (first, second))).if_any_learnt()


def outside(effect: Effect, game: str) -> Effect:
    """For a hypothesis that a pilot on this game suggested."""
    if effect.games == [game]:
        raise Untestable(f"the idea came from {game}, so only other games can decide it")
    return effect.on(set(effect.games) - {game})
