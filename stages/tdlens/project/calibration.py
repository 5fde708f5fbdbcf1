"""Timing each operation of `fanout.effort`, with the code that the runs use."""

import io
import time
import zlib
from collections.abc import Callable
from functools import cache, partial

import numpy as np
import torch

from tdlens.atari.env import Atari
from tdlens.atari.play import play
from tdlens.expert.agent import Agent
from tdlens.expert.settings import Rainbow
from tdlens.fanout.worker import claim_device
from tdlens.gridworld import deep_linear
from tdlens.gridworld.settings import Theory
from tdlens.learning.settings import Learning
from tdlens.probes import rank
from tdlens.probes.gradients import gradient_gram
from tdlens.project.samples import made_up
from tdlens.runs.fitting import Fitting
from tdlens.runs.training import Training

_SECONDS = 0.35
"""Spent on each operation."""
_QUIET = {"gain_period": 0, "delta": False, "feature_probes": 0, "seed": 0, "objective": "reg"}
Operation = tuple[Callable[[], object], float]
"""Something to call, and how many operations that is."""


def calibrate(units: list[str], device_name: str) -> dict[str, float]:
    """Seconds for each of these operations."""
    device = claim_device(device_name)
    makers = {"": _shared, "rainbow": _rainbow}
    measured = {}
    for unit in units:
        operation, _, network = unit.partition("/")
        family = "rainbow" if operation.startswith("rainbow") else network
        call, count = makers.get(family, _learning)(network, device)[operation]
        measured[unit] = _time(call, device) / count
    return measured


def _time(call: Callable[[], object], device: torch.device) -> float:
    for _ in range(5 if device.type == "cuda" else 1):
        call()
    start, calls = time.perf_counter(), 0
    while time.perf_counter() < start + _SECONDS:
        call()
        calls += 1
        if device.type == "cuda":
            torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


@cache
def _shared(_: str, device: torch.device) -> dict[str, Operation]:
    env, rng = Atari("MsPacman"), np.random.default_rng(0)
    frames = np.stack(
        [stack[-1] for (_, stack), _ in zip(play(env, 0, 1), range(100), strict=False)]
    )
    layers, square = deep_linear.balanced_layers(32, Theory(), rng), rng.random((204, 204))

    def step() -> None:
        if any(env.step(int(rng.integers(env.actions)))[2:4]):
            env.ale.reset_game()

    def job() -> None:
        """Mostly loading the data and writing the traces."""
        training = Training(
            made_up(Learning(network="small"), (84, 84), 9, 4000),
            _QUIET | {"network": "small", "delta": True},
            1,
        )
        for table in [*training.traces().values()] * 4:
            table.write_parquet(io.BytesIO())

    return {
        "job": (job, 0.5),
        "step": (step, 1),
        "reset": (env.reset, 1),
        "pack": (lambda: zlib.compress(frames.tobytes()), len(frames) / 2),
        "descent": (partial(deep_linear.descend, layers, np.eye(32), np.zeros((32, 4)), 0.1), 1),
        "matrix": (lambda: rank.singular_values(square @ square), 1),
    }


@cache
def _learning(network: str, device: torch.device) -> dict[str, Operation]:
    frame = (32,) if network == "mlp" else (84, 84)
    data = made_up(Learning(network=network), frame, 9, 1000, device=device)
    loop = Fitting(training := Training(data, _QUIET | {"network": network}, 10**9))
    learner, rows = training.learner, loop.draw(4).ravel()
    one, many = (data.frames.inputs(data.stacks[rows[:count]]) for count in (1, 64))
    weights = list(learner.network.parameters())
    features = torch.rand(2048, learner.network.features(one).shape[1])

    def updates() -> None:
        for batch in learner.batches(loop.draw(4)):
            training.step(batch)

    def trial() -> None:
        gradients = torch.autograd.grad(learner.network(one).square().mean(), weights)
        for weight, gradient in zip(weights, gradients, strict=True):
            torch.addcmul(weight.detach(), gradient, gradient)

    return {
        "update": (updates, 4),
        "state": (lambda: training.loss.outputs(rows), len(rows)),
        "act": (
            lambda: int(learner.action_values(data.frames.inputs(data.stacks[:1])).argmax()),
            1,
        ),
        "trial": (trial, 1),
        "gram": (lambda: gradient_gram(learner.network, many, lambda q: q[:, 0] ** 2), len(many)),
        "spectrum": (lambda: rank.singular_values(features), 1),
    }


@cache
def _rainbow(network: str, device: torch.device) -> dict[str, Operation]:
    recipe = {"network": network, "n_step": 3, "lr": 1e-4, "update_period": 1, "warmup": 100}
    settings = Rainbow.pick(recipe | {"target_period": 1000, "replay": 1000, "steps": 1000})
    agent = Agent(Atari("MsPacman"), settings, device)
    while agent.steps < settings.warmup:
        agent.step()
    return {"rainbow_update": (agent.learn, 1), "rainbow_act": (agent.act, 1)}
