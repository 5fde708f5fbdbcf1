"""Several sizes' results, for one report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from tdlens.envs.rewards import clips
from tdlens.envs.settings import CHAIN
from tdlens.params import PATH
from tdlens.params.games import defaults, own_game, rainbow_of, recording_of
from tdlens.params.schema import Params
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results

_CLIP = "clip_rewards"


class Source(NamedTuple):
    """One size of a report."""

    params: Params
    results: Results
    file: Path = PATH
    """Where its parameters are."""


def joined(name: str, sources: Sequence[Source]) -> Results:
    """A size that repeats an earlier one's settings on other seeds adds its runs to that one's."""
    if len(sources) == 1:
        return sources[0].results
    groups: list[list[Source]] = []
    for source in sources:
        repeated = (group for group in groups if all(_repeats(source, one) for one in group))
        if group := next(repeated, None):
            group.append(source)
        else:
            groups.append([source])
    tiers = [_pooled([source.results for source in group]) for group in groups]
    whole = _side_by_side(name, tiers)
    whole.tiers, whole.parts = tiers, [part for tier in tiers for part in tier.parts]
    for part in whole.parts:
        part.studies = {study: part.studies.get(study, []) for study in whole.studies}
    return whole


def _repeats(later: Source, earlier: Source) -> bool:
    first, second = (one.params.sizes[one.results.size] for one in (earlier, later))
    studies = [*earlier.results.studies.values(), *later.results.studies.values()]
    read = {key for arms in studies for arm in arms for key in arm.condition.values}
    alike = _design(earlier, read) == _design(later, read)
    return alike and {*first.seeds}.isdisjoint(second.seeds)


def _design(source: Source, read: set[str]) -> dict[str, Any]:
    """For each game, all that its runs share. Of their settings, only those in `read` count."""
    params, size = source.params, source.results.size
    sized = params.sizes[size]
    of_data = (rainbow_of, recording_of) if sized.expert is not None else ()
    return {
        game: [
            (params.own_games or {}).get(game),
            _as_run(defaults(params, size, game), read, params, game),
            params.atari,
            *(settings(params, size, game) for settings in of_data),
        ]
        for game in [*sized.games, *source.results.games]
    }


def _as_run(values: dict[str, Any], read: set[str], params: Params, game: str) -> dict[str, Any]:
    if game != CHAIN:
        values = values | {_CLIP: clips(own_game(params, game), values[_CLIP])}
    return {key: value for key, value in values.items() if key in read}


def _side_by_side(name: str, each: Sequence[Results]) -> Results:
    whole = Results(name, each[0].base, {}, {}, [job for one in each for job in one.baselines])
    for one in each:
        for study, arms in one.studies.items():
            whole.studies.setdefault(study, []).extend(arms)
        for job, expert in one.experts.items():
            whole.experts[f"{one.size}/{job}" if job in whole.experts else job] = expert
    return whole


def _pooled(each: Sequence[Results]) -> Results:
    if len(each) == 1:
        return each[0]
    whole = _side_by_side(" and ".join(one.size for one in each), each)
    clipping = {game: part.base[_CLIP] for part in each[0].parts for game in part.games}
    for study, arms in whole.studies.items():
        alike: dict[tuple[str, str], list[Arm]] = {}
        for arm in arms:
            alike.setdefault(arm.condition.arm, []).append(_reworded(arm, clipping))
        whole.studies[study] = [*map(_together, alike.values())]
    whole.divide((part.base, part.games) for part in each[0].parts)
    return whole


def _reworded(arm: Arm, clipping: Mapping[str, Any]) -> Arm:
    """Arms are matched by their settings, so all must write the default clipping in one way."""
    if _CLIP in arm.condition.changed or _CLIP not in arm.condition.values:
        return arm
    conditions = {
        game: replace(one, values=one.values | {_CLIP: clipping[game]})
        for game, one in arm.conditions.items()
    }
    return replace(arm, condition=next(iter(conditions.values())), conditions=conditions)


def _together(arms: Sequence[Arm]) -> Arm:
    return replace(
        arms[0],
        runs=tuple(run for arm in arms for run in arm.runs),
        diverged=tuple(run for arm in arms for run in arm.diverged),
        conditions={game: one for arm in arms[::-1] for game, one in arm.conditions.items()},
    )
