"""Trying each plug-in and each user's game on two updates, before any real work."""

from functools import cache
from typing import Any

import numpy as np
import torch

from tdlens import plugins
from tdlens.atari.play import play
from tdlens.atari.ram import state_bytes
from tdlens.errors import UserError
from tdlens.expert.policy import OwnPolicy
from tdlens.games.environment import open_game
from tdlens.games.settings import environment_settings, own_game
from tdlens.gridworld.env import MOVES
from tdlens.learning.settings import Learning
from tdlens.project.samples import made_up
from tdlens.runs.fitting import Fitting
from tdlens.runs.online import Control
from tdlens.runs.studies import Run, expand
from tdlens.runs.training import Training
from tdlens.store import layout
from tdlens.store.records import Record

_SHORT = {
    **{"batch_size": 3, "target_period": 1, "window": 1, "single_after": 0, "feature_states": 8},
    **{"warmup": 30, "steps": 32, "updates_per_step": 1.0, "buffer": 64, "gradient_centres": 1},
}
_SWITCHES = ("gain_period", "distance_period", "gradient_pairs", "feature_probes")
_MATTERS = (*plugins.KEYS, *_SWITCHES, "game", "penalty", "withhold_by", "weight_decay")

Form = tuple[tuple[int, ...], int, int, bool]
"""A game's frame, its actions, its bytes of RAM, and whether its expert has values."""


def rehearse(params: dict[str, Any]) -> None:
    size = params["size"]

    @cache
    def form(game: str) -> Form:
        with plugins.blamed_on(f"own_games.{game}"):
            return _form(params, game)

    for game in set(params["sizes"][size]["games"]) & set(params["own_games"]):
        form(game)
    tried = set()
    for study in params["studies"]:
        for run in expand(params, size, study):
            values, source = run.settings, run.condition.source
            mark = (source, *(values.get(key) for key in _MATTERS))
            paths = plugins.named_in(values)
            if mark in tried or not (paths or run.game in params["own_games"]):
                continue
            tried.add(mark)
            try:
                with plugins.blamed_on(f"A trial of {', '.join(paths) or run.name}"):
                    maze = (2 * values.get("maze_side", 0),), len(MOVES), 0, True
                    _try(run, maze if source == "gridworld" else form(run.game))
            except UserError as error:
                raise UserError(f"Study `{study}`, on {run.game}: {error}") from None


def _form(params: dict[str, Any], game: str) -> Form:
    own = own_game(params, game)
    if own.imported:
        results = Record.read(layout.imported().path(game, layout.RECORD)).results
        return tuple(results["frame"]), results["actions"], 0, False
    env = open_game(environment_settings(params, game))
    policy = OwnPolicy(own.expert, game, env.actions) if own.expert else None
    episode = play(env, 0, 0.0, policy)
    (first, _), _ = next(episode), next(episode)
    return env.shape, env.actions, len(first.ram), policy.has_values if policy else True


def _try(run: Run, form: Form) -> None:
    values = run.settings | _SHORT | {key: min(run.settings[key], 2) for key in _SWITCHES}
    if run.condition.source == "online":
        control = Control(values | {"withhold": min(values["withhold"], 0.1)}, torch.device("cpu"))
        control.evaluation_steps.clear()
        while control.steps < control.settings.steps:
            control.step()
        training = control.training
    else:
        frame, actions, ram, expert_values = form
        data = made_up(Learning.pick(values), frame, actions, 24, ram, expert_values)
        ram_bytes = state_bytes(run.game) if run.condition.source == "offline" else ()
        loop = Fitting(training := Training(data, values, 2, ram_bytes))
        _check_shapes(training, loop.draw(1)[0])
        while not training.over:
            loop.advance()
    training.traces()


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
