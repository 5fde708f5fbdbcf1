"""Our side of each case. A contestant is set up once, and returns its rate each time it runs."""

import time
from collections.abc import Callable
from typing import Any

import torch

from tdlens.envs.atari import Atari
from tdlens.expert.agent import Agent
from tdlens.expert.settings import Rainbow
from tdlens.learning.fast.products import product
from tdlens.project.synthetic import Form, made_up
from tdlens.runs.fitting import Fitting
from tdlens.runs.kinds import OfflineRun
from tdlens.runs.training import Training

Contestant = Callable[[], float]

GAME, ACTIONS, BATCH = "MsPacman", 9, 32
RAINBOW = {"network": "nature", "n_step": 3, "lr": 6.25e-5, "update_period": 4, "warmup": 400}
RAINBOW |= {"target_period": 8000, "replay": 20_000, "steps": 10**6}
"""The canonical recipe, with a shorter warm-up and a smaller replay."""
RAINBOW_STEPS = 200

UNPROBED = {"gain_period": 0, "delta": False, "feature_probes": 0}
SAMPLED = {"gain_stride": 5, "far_stride": 20, "baseline_samples": 1}
_REFRESH = 500
"""Updates in a turn of `probed`: one gain probe, as in the paper, and one target refresh."""
_STATES = 25_000
"""The paper has 50 states for each update between refreshes, which sets the cache's hit rate."""


def rate(count: float, work: Callable[[], object], calls: int = 1) -> Contestant:
    """`count` is what all the calls of a turn do together."""

    def turn() -> float:
        start = time.perf_counter()
        for _ in range(calls):
            work()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return count / (time.perf_counter() - start)

    return turn


def _updates(
    network: str, device: torch.device, count: int, states: int, **more: Any
) -> Contestant:
    values = {"network": network, "seed": 0, "batch_size": BATCH} | UNPROBED | more
    # Rewards and values are random, so they must not end the run as diverged.
    values |= {"target_period": count, "divergence_loss": 1e30, "updates": 1000 * count}
    run = OfflineRun.parse(values)
    data = made_up(run.learning, Form(actions=ACTIONS), states, device)
    return fitted(Training(data, run), count)


def fitted(training: Training, count: int) -> Contestant:
    """A turn is `count` updates, and what is left of the block in which they end."""
    loop, learner = Fitting(training), training.learner

    def work() -> None:
        end = learner.updates + count
        while learner.updates < end and not training.over:
            loop.advance()

    def turn() -> float:
        start = learner.updates
        return rate(1, work)() * (learner.updates - start)

    return turn


def fixed_targets(network: str, device: torch.device, count: int = 100, **more: str) -> Contestant:
    return _updates(network, device, count, _STATES, objective="reg", **more)


def probed(network: str, device: torch.device, **sampling: float) -> Contestant:
    probes = {"gain_period": _REFRESH, "single": False, "delta": True} | sampling
    return _updates(network, device, _REFRESH, _STATES, objective="q_learning", **probes)


def rainbow(device: torch.device) -> Contestant:
    agent = Agent(Atari(GAME), Rainbow.pick(RAINBOW), device)
    while agent.steps < agent.settings.warmup:
        agent.step()
    return rate(RAINBOW_STEPS, agent.step, RAINBOW_STEPS)


def update_flops() -> int:
    """Of a `nature` update: three products for each layer, less the first's gradient by pixels."""
    layers = [20**2 * 32 * 256, 9**2 * 64 * 512, 7**2 * 64 * 576, 3136 * 512, 512 * ACTIONS]
    return 2 * BATCH * (3 * sum(layers) - layers[0])


def useful_flops(device: torch.device) -> Contestant:
    updates = fixed_targets("nature", device)
    return lambda: updates() * update_flops()


def peak_flops(device: torch.device) -> Contestant:
    """A large matrix product, by whichever of PyTorch's two libraries is faster here."""
    side, times = 2048, 4
    a, b = torch.rand(2, side, side, device=device)
    ways = (lambda: a @ b.T, lambda: product(a, b))
    return lambda: max(rate(times * 2 * side**3, way, times)() for way in ways)
