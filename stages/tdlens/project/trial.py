"""Trying each plug-in and each user's game on two updates, before any real work."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch

from tdlens import plugins
from tdlens.envs import quirks
from tdlens.envs.games import OwnEnvironment, open_game
from tdlens.envs.gridworld import MOVES, Gridworld
from tdlens.envs.play import play
from tdlens.envs.ram import state_bytes
from tdlens.envs.rewards import on_atari_scale
from tdlens.envs.settings import SIDE, Game, environment_settings, is_own, own_game
from tdlens.errors import UserError
from tdlens.expert.atoms import random_play
from tdlens.expert.policy import OwnPolicy
from tdlens.expert.settings import rainbow_of
from tdlens.learning.dataflow import UNKNOWN_UNITS
from tdlens.learning.fast.cuts import cut_for
from tdlens.learning.frames import Frames
from tdlens.learning.settings import Learning
from tdlens.learning.transitions import Transitions
from tdlens.runs.expert_values import check_random_play
from tdlens.runs.fitting import Fitting
from tdlens.runs.kinds import GridworldRun, OnlineRun, TrainingRun
from tdlens.runs.online import Control
from tdlens.runs.studies import defaults, expand
from tdlens.runs.training import Training
from tdlens.store import layout
from tdlens.store.records import Record
from tdlens.store.rollouts import Rollout

_SHORT = {
    **{"batch_size": 3, "target_period": 1, "window": 1, "single_after": 0, "feature_states": 8},
    **{"warmup": 30, "steps": 32, "updates_per_step": 1.0, "buffer": 64, "gradient_centres": 1},
    **{"updates": 2, "interference_samples": 4, "capacity_steps": 1, "fixed_states": 8},
}
_SWITCHES: tuple[str, ...] = ("gain_period", "distance_period", "gradient_pairs", "feature_probes")
_SWITCHES += ("interference_probes", "churn_period", "capacity_probes")
_MATTERS = (*plugins.KEYS, *_SWITCHES, "game", "penalty", "withhold_by", "weight_decay")
_MATTERS += ("double", "n_step", "tau", "single")


class Form(NamedTuple):
    """What a game's data looks like."""

    frame: tuple[int, ...] = (SIDE, SIDE)
    actions: int = 9
    ram: int = 128
    expert_values: bool = True
    maze: Gridworld | None = None
    cautions: tuple[str, ...] = ()


def try_out(params: dict[str, Any]) -> list[str]:
    """Returns warnings."""
    size, forms = params["size"], cache(partial(form_of_game, params))
    games = [game for game in params["sizes"][size]["games"] if is_own(params, game)]
    warnings = [f"{game}: {caution}" for game in games for caution in forms(game).cautions]
    warnings += [f"{game}: {caution}" for game in games for caution in _of_rewards(params, game)]
    tried = set()
    for study in params["studies"]:
        for run in expand(params, size, study):
            values, typed = run.settings, run.condition.typed
            mark = (typed.kind, *(values.get(key) for key in _MATTERS))
            paths = plugins.named_in(values)
            if mark in tried or not (paths or run.game in games):
                continue
            tried.add(mark)
            short = {key: value for key, value in _SHORT.items() if key in typed.keys}
            short |= {key: min(values[key], 2) for key in _SWITCHES if key in values}
            short |= {"withhold": 0.1} if values.get("withhold") else {}
            try:
                with plugins.blamed_on(f"A trial of {', '.join(paths) or run.name}"):
                    training = _try(typed.parse(values | short), forms)
            except UserError as error:
                raise UserError(f"Study `{study}`, on {run.game}: {error}") from None
            if values["single"] and values["gain_period"] and not training.learner.step_sizes():
                warnings.append(
                    f"Runs with `{values['optimizer']}` have no `single` gain and no reach, which "
                    "need a step that is a known multiple of each weight's gradient. Compare them "
                    "by `near_gain_excess`, or give the optimiser a `step_size` method."
                )
            if _lacks_units(training):
                warnings.append(f"`{values['network']}` has no dormant share: {UNKNOWN_UNITS}")
    return list(dict.fromkeys(warnings))


def _of_rewards(params: dict[str, Any], game: str) -> list[str]:
    """Where settings that are meant for Atari were given to a game that they do not fit."""
    size = params["size"]
    clipped = defaults(params, size, game)["clip_rewards"] is True
    fixed = rainbow_of(params, size, game).value_limit != "auto"
    if on_atari_scale(params, game) or own_game(params, game).imported or not (clipped or fixed):
        return []
    with plugins.blamed_on(f"own_games.{game}"):
        episodes = random_play(open_game(Game.pick(environment_settings(params, game))))
    found = check_random_play(params, game, episodes)
    rewards = np.concatenate([episode.rewards for episode in episodes])
    if clipped and len(changed := rewards[rewards != np.sign(rewards)]):
        found.append(
            f"under `clip_rewards: true`, its reward of {changed[0]:g} is learnt as "
            f"{np.sign(changed[0]):g}. Set `clip_rewards: auto` to clip only Atari's."
        )
    return found


def _lacks_units(training: Training) -> bool:
    features = training.probes.traces().get("features")
    return features is not None and "dormant" in features and features["dormant"].has_nulls()


def form_of_game(params: dict[str, Any], game: str) -> Form:
    own = own_game(params, game)
    with plugins.blamed_on(f"own_games.{game}"):
        if own.imported:
            results = Record.read(layout.imported().path(game, layout.RECORD)).results
            return Form(tuple(results["frame"]), results["actions"], 0, False)
        env = open_game(Game.pick(environment_settings(params, game)))
        policy = OwnPolicy(own.expert, game, env.actions) if own.expert else None
        episode = play(env, 0, 0.0, policy)
        (first, _), _ = next(episode), next(episode)
        cautions = quirks.cautions(env) if isinstance(env, OwnEnvironment) else []
    values = policy.has_values if policy else True
    return Form(env.shape, env.actions, len(first.ram), values, None, tuple(cautions))


_maze = cache(Gridworld)


def form_of(run: TrainingRun, forms: Callable[[str], Form]) -> Form:
    if isinstance(run, GridworldRun):
        return Form((2 * run.maze.maze_side,), len(MOVES), 0, True, _maze(run.maze))
    return forms(run.game)


def made_up(
    settings: Learning, form: Form, steps: int, device: torch.device | None = None
) -> Transitions:
    """Random episodes of up to 500 steps, which terminate."""
    (frame, actions, ram, expert_values, maze, _), rng = form, np.random.default_rng(0)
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
    return data


def _try(run: Any, forms: Callable[[str], Form]) -> Training:
    if isinstance(run, OnlineRun):
        control = Control(run, torch.device("cpu"))
        control.evaluation_steps.clear()
        while control.steps < control.settings.steps:
            control.step()
        training = control.training
    else:
        data = made_up(run.learning, form_of(run, forms), 24)
        if run.unseen.held_out:
            data.extras["held_out"] = made_up(run.learning, form_of(run, forms), 16)
        loop = Fitting(training := Training(data, run))
        _check_shapes(training, loop.draw(1)[0])
        while not training.over:
            loop.advance()
    training.probes.traces()
    return training


def _check_shapes(training: Training, rows: np.ndarray) -> None:
    """A wrong shape would broadcast into a wrong number, with no error."""
    objective, wanted = training.learner.objective, [len(rows)]
    targets, columns = np.asarray(objective.targets(rows)), objective.columns(rows)
    shapes = {"targets": list(targets.shape)}
    if shapes["targets"] == wanted:
        arguments = torch.from_numpy(columns), torch.from_numpy(targets).float()
        shapes["loss"] = list(objective.loss(training.loss.outputs(rows), *arguments).shape)
    for method, shape in shapes.items():
        if shape != wanted:
            raise UserError(
                f"`{type(objective).__name__}.{method}` must give one number for each transition, "
                f"{wanted}, but gave {shape}."
            )
