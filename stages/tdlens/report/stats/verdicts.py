"""From an effect to a verdict.

A claim says that its effect lies in a region. It is supported if the 95% t interval over seeds
lies wholly inside, contradicted if wholly outside, and otherwise inconclusive. On the region's
edge, that gives a verdict in at most 5% of trials. `judging` adds the controls.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tdlens.report.loading.results import Results
from tdlens.report.stats.effects import Effect
from tdlens.report.stats.intervals import Interval, half_width, p_value, student

OUTCOMES = ("supported", "contradicted", "inconclusive", "not tested")
_MOST_EXTRAPOLATED = 20
"""Times the seeds that ran. A larger forecast would rest on a distance that is mostly noise."""
_MOST_UNDEFINED = 0.05
"""The share of games and seeds that may lack an effect. Which ones do depends on the outcome."""
_POWER = 0.84
"""Standard errors of room that give an 80% chance of a verdict."""


@dataclass(frozen=True)
class Region:
    low: float = -math.inf
    high: float = math.inf
    outside: bool = False
    """The region is all that does not lie between the two."""

    def judges(self, effect: float) -> str:
        return "supported" if (self.low < effect < self.high) != self.outside else "contradicted"

    def __str__(self) -> str:
        if self.outside:
            return f"outside ±{self.high:g}" if self.high else "not 0"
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


def beyond(margin: float = 0) -> Region:
    return Region(-margin, margin, outside=True)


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
    wants_twin: bool = True
    way: str = ""
    """How this row measures it, if not as its source does."""

    @property
    def family(self) -> str:
        """G4 for G4-single: rows of one claim differ in their estimator or scoring."""
        return self.id.partition("-")[0]


class Twin(NamedTuple):
    """A claim's effect with shuffled states, beside the real one on the same arms."""

    effect: Interval
    real: float
    gap: Interval
    """Real minus shuffled, seed by seed."""
    arms: int
    of_arms: int
    pairs: int
    """Of a game and a seed."""
    of_pairs: int

    @property
    def differs(self) -> bool:
        return self.gap.low > 0 or self.gap.high < 0


@dataclass(frozen=True)
class Verdict:
    claim: Claim
    verdict: str = "inconclusive"
    effect: float = math.nan
    low: float = math.nan
    high: float = math.nan
    seeds: int = 0
    games: tuple[str, ...] = ()
    """Those that the effect rests on."""
    notes: tuple[str, ...] = ()
    tested: bool = False
    p_value: float = math.nan
    q_value: float = math.nan
    seeds_needed: int | None = None
    twin: Twin | None = None
    arms: tuple[str, ...] = ()

    @property
    def note(self) -> str:
        return " ".join(self.notes)

    @property
    def outcome(self) -> str:
        return self.verdict if self.tested else "not tested"


def judge_effect(claim: Claim, effect: Effect) -> Verdict:
    values, region, notes = effect.by_seed(), claim.region, [*effect.notes]
    games = {game for (game, _), value in effect.values.items() if math.isfinite(value)}
    if effect.diverged:
        notes.append(f"Leaves out {len(effect.diverged)} diverged runs and their pairs.")
    if undefined := sum(not math.isfinite(value) for value in effect.values.values()):
        notes.append(f"Undefined for {undefined} of {len(effect.values)} games and seeds.")
    if not len(values):
        return Verdict(claim, notes=("Not tested: no game and seed gives an effect.", *notes))
    mean, low, high = student(values, claim.grain / 2)
    verdict, p, needed = "inconclusive", math.nan, None
    if len(values) < 2:
        notes.append("One seed gives no interval; use at least 3.")
    elif undefined > _MOST_UNDEFINED * len(effect.values):
        notes.append("The rest are a biased sample, so this needs longer runs.")
    else:
        deviation = (high - mean) / half_width(1, len(values))
        room = min(abs(mean - region.low), abs(mean - region.high))
        p, leaning = p_value(room, deviation, len(values)), region.judges(mean)
        if room > high - mean:
            verdict = leaning
        elif needed := _seeds_needed(room, deviation, len(values)):
            aim = "settle its sign" if region == beyond() else f"show it {leaning}"
            notes.insert(0, f"About {needed} seeds would {aim}, if the effect holds.")
        else:
            notes.insert(0, f"{len(values)} seeds do not settle it, nor show how many would.")
    arms = tuple(sorted(arm.condition.name for arm in effect.arms))
    numbers = (mean, low, high, len(values), tuple(sorted(games)))
    return Verdict(claim, verdict, *numbers, tuple(notes), True, p, seeds_needed=needed, arms=arms)


def _seeds_needed(room: float, deviation: float, have: int) -> int | None:
    for seeds in range(have + 1, _MOST_EXTRAPOLATED * have + 1):
        if half_width(deviation, seeds) + _POWER * deviation / math.sqrt(seeds) < room:
            return seeds if seeds < 100 else math.ceil(seeds / 10) * 10
    return None
