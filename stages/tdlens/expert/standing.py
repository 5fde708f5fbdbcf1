"""Does an expert play better than chance? If not, D* is little more than random play."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.special import stdtrit

from tdlens.store import layout
from tdlens.store.records import Record
from tdlens.store.traces import read_trace

_SCORES = "scores.parquet"


def beats_random(scores: np.ndarray, random: np.ndarray) -> bool:
    """Whether the 95% t interval of its lead, over episodes, lies above zero."""
    if (fewest := min(len(scores), len(random))) < 2:
        return False
    own, other = scores.var(ddof=1), random.var(ddof=1)
    # A few episodes may agree by luck, so they count as no steadier than random play's.
    noise = math.sqrt(max(own, other) / len(scores) + other / len(random))
    return bool(scores.mean() - random.mean() > stdtrit(fewest - 1, 0.975) * noise)


class Standing(NamedTuple):
    """One game's experts beside random play."""

    game: str
    scores: dict[str, float]
    """Each expert's mean, by the name of its job."""
    random: float
    weak: list[str]
    """Those that do not clearly beat random play."""

    @property
    def summary(self) -> str:
        mean, count = statistics.mean(self.scores.values()), len(self.scores)
        who = "the expert scores" if count == 1 else f"the {count} experts average"
        return f"{self.game}: {who} {_points(mean)}, and random play {_points(self.random)}."

    @property
    def warning(self) -> str:
        if not self.weak:
            return ""
        names = ", ".join(f"{name} ({_points(self.scores[name])})" for name in self.weak)
        who = f"experts {names} do" if self.weak[1:] else f"expert {names} does"
        return f"The {who} not clearly beat random play ({_points(self.random)})."


def _points(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 100 else f"{score:.3g}"


def standings(experts: Iterable[tuple[str, str, pl.DataFrame]]) -> list[Standing]:
    """From each expert's name, game and `scores` trace. A game's random episodes are pooled."""
    games: dict[str, dict[str, pl.DataFrame]] = {}
    for name, game, trace in experts:
        games.setdefault(game, {})[name] = trace
    found = []
    for game, traces in games.items():
        random = np.concatenate([_played(trace, "random") for trace in traces.values()])
        played = {name: _played(trace, "expert") for name, trace in traces.items()}
        means = {name: float(scores.mean()) for name, scores in played.items()}
        weak = [name for name, scores in played.items() if not beats_random(scores, random)]
        found.append(Standing(game, means, float(random.mean()), weak))
    return found


def _played(trace: pl.DataFrame, player: str) -> np.ndarray:
    return trace.filter(player=player)["score"].to_numpy()


def stored_standings(store: layout.JobStore, names: Iterable[str]) -> list[Standing]:
    """Of these experts, which the `experts` stage has left."""

    def read(name: str) -> tuple[str, str, pl.DataFrame]:
        record = Record.read(store.path(name, layout.RECORD))
        scores = read_trace(record.verified(_SCORES, store.path(name, _SCORES)))
        return name, record.settings["game"], scores

    return standings(map(read, names))
