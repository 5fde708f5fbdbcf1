"""From an effect to a verdict.

A claim says that its effect lies in a region. It is supported if the 95% t interval over seeds
lies wholly inside, contradicted if wholly outside, and otherwise inconclusive. On the region's
edge, that gives a verdict in at most 5% of trials.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from tdlens.report.loading.results import Results, Untestable
from tdlens.report.stats.effects import Effect
from tdlens.report.stats.intervals import half_width, student

_MANY_SEEDS = 1000
_MOST_UNDEFINED = 0.05
"""The share of games and seeds that may lack an effect. Which ones do depends on the outcome."""
_POWER = 0.84
"""Standard errors of room that give an 80% chance of a verdict."""


@dataclass(frozen=True)
class Region:
    low: float = -math.inf
    high: float = math.inf

    def __str__(self) -> str:
        if math.isinf(self.high):
            return f"above {self.low:g}"
        if math.isinf(self.low):
            return f"below {self.high:g}"
        return f"between {self.low:g} and {self.high:g}"


def above(bound: float = 0) -> Region:
    return Region(low=bound)


def below(bound: float = 0) -> Region:
    return Region(high=bound)


def within(margin: float, of: float = 0) -> Region:
    return Region(of - margin, of + margin)


@dataclass(frozen=True)
class Claim:
    id: str
    statement: str
    measure: str
    """What the effect is, in words."""
    region: Region
    figure: str
    effect: Callable[[Results], Effect]
    grain: float = 0
    """The smallest step of a whole-numbered effect. Seeds that tie do not make it certain."""


@dataclass(frozen=True)
class Verdict:
    claim: Claim
    verdict: str = "inconclusive"
    effect: float = math.nan
    low: float = math.nan
    high: float = math.nan
    seeds: int = 0
    games: int = 0
    note: str = ""


def judge(claim: Claim, results: Results) -> tuple[Verdict, dict[str, Verdict]]:
    """The verdict over all games and, for a claim that pools games, that on each alone."""
    try:
        effect = claim.effect(results)
    except Untestable as reason:
        return Verdict(claim, note=f"Not tested: {reason}."), {}
    games = sorted({game for game, _ in effect.values} | {run.game for run in effect.diverged})
    alone = {game: judge_effect(claim, effect.on(game)) for game in games} if len(games) > 1 else {}
    return judge_effect(claim, effect), alone


def judge_effect(claim: Claim, effect: Effect) -> Verdict:
    values, region, notes = effect.by_seed(), claim.region, []
    games = {game for (game, _), value in effect.values.items() if math.isfinite(value)}
    if effect.diverged:
        notes.append(f"Leaves out {len(effect.diverged)} diverged runs and their pairs.")
    if undefined := sum(not math.isfinite(value) for value in effect.values.values()):
        notes.append(f"Undefined for {undefined} of {len(effect.values)} games and seeds.")
    if not len(values):
        return Verdict(
            claim, note=" ".join(["Not tested: no game and seed gives an effect.", *notes])
        )
    mean, low, high = student(values, claim.grain / 2)
    verdict = "inconclusive"
    if len(values) < 2:
        notes.append("One seed gives no interval; use at least 3.")
    elif undefined > _MOST_UNDEFINED * len(effect.values):
        notes.append("The rest are a biased sample, so this needs longer runs.")
    elif region.low < low and high < region.high:
        verdict = "supported"
    elif high < region.low or region.high < low:
        verdict = "contradicted"
    else:
        deviation = (high - mean) / half_width(1, len(values))
        room = min(abs(mean - region.low), abs(mean - region.high))
        notes.insert(0, _seeds_needed(room, deviation, len(values)))
    return Verdict(claim, verdict, mean, low, high, len(values), len(games), " ".join(notes))


def _seeds_needed(room: float, deviation: float, have: int) -> str:
    for seeds in range(have + 1, _MANY_SEEDS + 1):
        if half_width(deviation, seeds) + _POWER * deviation / math.sqrt(seeds) < room:
            return f"About {float(f'{seeds:.2g}'):.0f} seeds would settle it, if the effect holds."
    return f"Seeds vary too much, this near the claim's edge, for {_MANY_SEEDS} to settle it."
