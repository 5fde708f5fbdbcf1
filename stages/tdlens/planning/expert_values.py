"""Refusing runs that would take a Rainbow expert's values, where its atoms cut them off.

Games on Atari's scale keep the atoms that Rainbow is defined with.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from tdlens import plugins
from tdlens.envs.rewards import on_atari_scale
from tdlens.errors import UserError
from tdlens.expert.atoms import Played, as_learnt, cut_off, return_sizes
from tdlens.learning.settings import SUPERVISED
from tdlens.params.games import expert_clips, own_game, rainbow_of
from tdlens.params.schema import Params
from tdlens.params.studies import Run, expand
from tdlens.runs.kinds import OfflineRun
from tdlens.store import layout
from tdlens.store.records import Record
from tdlens.store.rollouts import Rollout, read_rollout


def _has_own_scale(params: Params, game: str) -> bool:
    """Whether Rainbow is its expert, and its returns may be of any size."""
    own = own_game(params, game)
    return not (own.expert or own.imported or on_atari_scale(own))


def _reads_values(objective: str) -> bool:
    """Without a target network, the `td` scoring bootstraps from the expert."""
    if not plugins.is_plugin(objective):
        return objective in SUPERVISED
    from tdlens.learning.objective import Bootstrapped, Objective

    kind: Any = plugins.load_subclass(objective, Objective).func
    return "expert_values" in kind.needs or not issubclass(kind, Bootstrapped)


def _readers(params: Params, size: str, studies: Iterable[str]) -> Iterator[Run]:
    for study in studies:
        for run in expand(params, size, study):
            if not isinstance(run.settings, OfflineRun) or not _has_own_scale(params, run.game):
                continue
            if _reads_values(run.settings.learning.objective):
                yield run


def _too_narrow(sizes: np.ndarray, limit: float, whose: str, remedy: str) -> str:
    return (
        f"{(sizes > limit).mean():.0%} of the returns of {whose} lie beyond the expert's atoms, "
        f"which end at ±{limit:g}, so its values are wrong. Set its `value_limit` to {remedy}."
    )


def check_random_play(params: Params, game: str, episodes: list[Played]) -> list[str]:
    """Before any training. Returns a warning where only the expert's play can suffer."""
    size = params.size
    if params.sizes[size].expert is None or not _has_own_scale(params, game):
        return []
    if (limit := (rainbow := rainbow_of(params, size, game)).value_limit) == "auto":
        return []
    sizes = return_sizes(as_learnt(episodes, expert_clips(params, size, game)), rainbow.gamma)
    if not cut_off(sizes, limit):
        return []
    problem = _too_narrow(sizes, limit, "random play", "`auto`")
    if any(run.game == game for run in _readers(params, size, params.studies)):
        raise UserError(f"{game}: {problem}")
    return [problem]


def _episodes(rollout: Rollout) -> list[Played]:
    rewards = np.split(rollout.rewards, np.cumsum(rollout.lengths)[:-1])
    last_values = rollout.expert_q[np.cumsum(rollout.lengths + 1) - 1].max(axis=1)
    return list(map(Played, rewards, rollout.terminated, last_values))


def check_rollouts(params: Params, size: str, study: str) -> None:
    """Before a study's runs are computed or reused."""
    store = layout.rollouts(size)
    for game, seed in sorted({(run.game, run.seed) for run in _readers(params, size, [study])}):
        name, rainbow = layout.rollout_name(game, seed), rainbow_of(params, size, game)
        record = Record.read(store.path(name, layout.RECORD))
        rollout = read_rollout(record.verified(layout.ROLLOUT, store.path(name, layout.ROLLOUT)))
        episodes = as_learnt(_episodes(rollout), expert_clips(params, size, game))
        sizes = return_sizes(episodes, rainbow.gamma)
        if cut_off(sizes, limit := rainbow.with_results(record.results).limit):
            remedy = f"{float(f'{2 * sizes.max():.2g}'):g}"
            raise UserError(f"{game}: {_too_narrow(sizes, limit, f'D* (seed {seed})', remedy)}")
