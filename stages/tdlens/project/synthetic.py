"""Made-up data in the shape of a game's, for trials and timings."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from tdlens import plugins
from tdlens.envs import quirks
from tdlens.envs.chain import FEATURES
from tdlens.envs.games import OwnEnvironment, open_game
from tdlens.envs.gridworld import MOVES, Gridworld
from tdlens.envs.play import play
from tdlens.envs.ram import state_bytes
from tdlens.envs.settings import SIDE
from tdlens.errors import UserError
from tdlens.expert.policy import OwnPolicy
from tdlens.learning.fast.cuts import cut_for
from tdlens.learning.frames import Frames
from tdlens.learning.settings import Learning
from tdlens.learning.transitions import Transitions
from tdlens.params.games import environment_of, own_game
from tdlens.params.schema import Params
from tdlens.runs.kinds import ChainRun, GridworldRun, TrainingRun
from tdlens.store import layout
from tdlens.store.records import Record
from tdlens.store.rollouts import Rollout


class Form(NamedTuple):
    """What a game's data looks like."""

    frame: tuple[int, ...] = (SIDE, SIDE)
    actions: int = 9
    ram: int = 128
    expert_values: bool = True
    maze: Gridworld | None = None
    cautions: tuple[str, ...] = ()
    exact: bool = False


def form_of_game(params: Params, game: str) -> Form:
    own = own_game(params, game)
    with plugins.blamed_on(f"own_games.{game}"):
        if own.imported:
            if not (record := layout.imported().path(game, layout.RECORD)).exists():
                raise UserError(
                    f"{record.parent} holds no dataset. Import it with `tdlens import-minari "
                    f"DATASET {game}`, or fetch it with `dvc pull`."
                )
            results = Record.read(record).results
            return Form(tuple(results["frame"]), results["actions"], 0, False)
        env = open_game(environment_of(params, game))
        policy = OwnPolicy(own.expert, game, env.actions) if own.expert else None
        episode = play(env, 0, 0.0, policy)
        (first, _), _ = next(episode), next(episode)
        cautions = quirks.cautions(env) if isinstance(env, OwnEnvironment) else []
    values = policy.has_values if policy else True
    return Form(env.shape, env.actions, len(first.ram), values, None, tuple(cautions))


_maze = cache(Gridworld)


def form_of(run: TrainingRun, forms: Callable[[str], Form]) -> Form:
    if isinstance(run, GridworldRun):
        return Form((2 * run.maze.maze_side,), len(MOVES), 0, True, _maze(run.maze), exact=True)
    if isinstance(run, ChainRun):
        return Form((FEATURES,), 1, 0, exact=True)
    return forms(run.game)


def made_up(
    settings: Learning, form: Form, steps: int, device: torch.device | None = None
) -> Transitions:
    """Random episodes of up to 500 steps, which terminate."""
    (frame, actions, ram, expert_values, maze, _, exact), rng = form, np.random.default_rng(0)
    cut = cut_for(settings.network, frame)
    lengths = np.array([len(part) for part in np.array_split(range(steps), 2 + steps // 500)])
    states = steps + len(lengths)
    rollout = Rollout(
        ram=rng.integers(256, size=(states, ram), dtype=np.uint8),
        expert_q=rng.random((states, actions), np.float32) * (1 if expert_values else np.nan),
        actions=rng.integers(actions, size=steps),
        rewards=rng.integers(2, size=steps).astype(np.float32),
        lengths=lengths,
        terminated=np.ones(len(lengths), bool),
        frame=frame,
    )
    store = rng.integers(
        256 if len(frame) == 2 else 2, size=(states + 1, *cut.shape), dtype=np.uint8
    )
    frames = Frames(torch.from_numpy(store.astype(cut.dtype, copy=False)).to(device))
    data = Transitions.from_rollout(rollout, frames, cut.history, settings)
    data.extras = {"maze": maze} if maze else {"state_bytes": state_bytes("")}
    if exact:
        data.extras["exact"] = True
    return data
