"""How long a job would take here, from short pieces of the real thing on made-up data."""

import math
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain, count
from operator import call
from pathlib import Path
from typing import Any

import numpy as np
import torch

from tdlens import plugins
from tdlens.envs.games import open_game
from tdlens.envs.play import play
from tdlens.envs.settings import Game, environment_settings, rom_ids
from tdlens.expert.emulators import agent_for
from tdlens.expert.network import RainbowNetwork
from tdlens.expert.policy import OwnPolicy, Policy
from tdlens.expert.settings import Rainbow
from tdlens.fanout.job import Job
from tdlens.fanout.worker import claim_device
from tdlens.jobs import EPISODE_STEPS
from tdlens.learning.models import evaluate
from tdlens.papers.theory import run as theory
from tdlens.probes.base import Probe
from tdlens.probes.registry import choose
from tdlens.project.trial import form_of, form_of_game, made_up
from tdlens.runs.fitting import Fitting
from tdlens.runs.kinds import SOURCES, Dataset, TheoryRun, TrainingRun
from tdlens.runs.training import Training
from tdlens.store.workspace import Workspace

_SECONDS = 0.3
"""Spent on anything that is quicker than this."""
_STATES = 2500
_JOB = 0.5
"""Seconds for a job's process, its data and its files."""
_OFF = {"gain_period": 0, "distance_period": 0, "feature_probes": 0, "gradient_pairs": 0}
_OFF |= {"interference_probes": 0, "churn_period": 0, "capacity_probes": 0}


def _once(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - start


def _each(work: Callable[[], object]) -> float:
    for _ in range(5 if torch.cuda.is_initialized() else 1):
        work()
    times = [_once(work)]
    while sum(times) < _SECONDS:
        times.append(_once(work))
    return sum(times) / len(times)


class Timer:
    """Each piece is timed once, for all the jobs that share it."""

    def __init__(
        self, params: dict[str, Any], device: str, rainbow: Rainbow, dataset: Dataset
    ) -> None:
        """For the jobs of those games that have such an expert and D*."""
        self.params, self.device = params, claim_device(device)
        self.rainbow, self.dataset = rainbow, dataset
        self._known: dict[object, Any] = {}
        self._experts: dict[str, RainbowNetwork] = {}
        self.form = partial(form_of, forms=cache(partial(form_of_game, params)))
        self.playing = cache(self._playing)

    def seconds(self, job: Job) -> float:
        game, rainbow = job.settings["game"], self.rainbow
        if game in rom_ids() and game not in self.params["own_games"]:
            game = "MsPacman"
        if job.kind.name in SOURCES:
            run = SOURCES[job.kind.name].parse(job.settings | {"game": game})
            return _JOB + (self._theory(run) if isinstance(run, TheoryRun) else self._run(run))
        random, expert, learning, packing = self.playing(game)
        if job.kind.name == "rollout":
            if (several := job.settings.get("emulators", 1)) > 1:
                expert = random + self._shared((game, several), partial(self._batch, game, several))
            return _JOB + (job.settings["steps"] + EPISODE_STEPS // 2) * (expert + 2 * packing)
        if "random_only" in job.settings:
            return _JOB + rainbow.evaluation_episodes * EPISODE_STEPS * random
        scoring = rainbow.evaluation_episodes * EPISODE_STEPS * (random + expert)
        training = rainbow.warmup * random + (rainbow.steps - rainbow.warmup) * learning
        return _JOB + scoring + training * ("expert" not in job.settings)

    def _shared(self, key: object, work: Callable[[], Any]) -> Any:
        if key not in self._known:
            self._known[key] = work()
        return self._known[key]

    def _playing(self, game: str) -> tuple[float, float, float, float]:
        """For a step of random play, of the expert's, and of its training; and to pack a frame."""
        open_env = partial(open_game, Game.pick(environment_settings(self.params, game)))
        env, several = open_env(), self.rainbow.emulators
        warmup = self.rainbow.n_step * several + 50
        short = self.rainbow.model_copy(update={"warmup": warmup, "replay": 2000 + 3 * warmup})
        agent = agent_for(open_env, short, self.device)
        while agent.steps < warmup:
            agent.step()
        period = max(self.rainbow.update_period, several)
        learning = _each(lambda: list(map(call, [agent.step] * period))) / period
        self._experts[game] = agent.online
        own = self.params["own_games"].get(game, {}).get("expert")
        policy = OwnPolicy(own, game, env.actions) if own else Policy(agent.online)
        reset, rates = _once(env.reset) / EPISODE_STEPS, []
        for values in (None, policy):
            steps: Iterator[Any] = chain.from_iterable(play(env, s, 0, values) for s in count())
            rates.append(reset + _each(partial(next, steps)))
        frames = np.stack([next(steps)[0].frame for _ in range(50)]).tobytes()
        return rates[0], rates[1], reset + learning, _once(lambda: zlib.compress(frames)) / 50

    def _batch(self, game: str, size: int) -> float:
        """The expert's time for each of so many states that it evaluates together."""
        network = self._experts[game]
        cells, pixels = network.cut.shape
        states = torch.zeros(size, cells, network.cut.history * pixels, device=self.device)
        with torch.no_grad():
            return _each(partial(network.q_values, states)) / size

    def _theory(self, run: TheoryRun) -> float:
        short = run.theory.plain() | run.maze.plain() | {"theory_iterations": 10}
        with tempfile.TemporaryDirectory() as folder:
            space = Workspace(Path(folder), Path(folder))
            seconds = self._shared(str(short), lambda: _once(lambda: theory.run(short, space)))
        return seconds * run.theory.theory_iterations / 10

    def _run(self, run: TrainingRun) -> float:
        learning, states = run.learning, run.states(self.dataset)
        heavy = learning.network, learning.batch_size, self.form(run)
        rest = learning.optimizer, learning.penalty > 0, run.probes.delta, run.probes.delta_states
        if learning.objective != "random_labels" and not plugins.is_plugin(learning.objective):
            run = replace(run, learning=learning.model_copy(update={"objective": "q_learning"}))
        loop, update, state, act = self._shared(
            (*heavy, *rest, run.learning.objective), partial(self._learning, run)
        )
        seconds, learner = run.updates * update, loop.training.learner
        if run.steps_played:
            seconds += run.steps_played * (self.playing(run.game)[0] + act) + run.updates * act
        if learning.is_bootstrapped:
            # Between two refreshes, θ⁻ is evaluated once on each state that is drawn.
            period = min(learning.target_period, run.updates)
            drawn = -math.expm1(-period * learning.batch_size / states)
            share = 1 if learning.objective == "td_lambda" else drawn
            seconds += share * states * state * run.updates / period
        if learning.double:
            seconds += run.updates * learning.batch_size * state
        if unseen := getattr(run, "unseen", None):
            # Held-out states and as many of D*, each under the network and under θ⁻.
            seconds += 4 * unseen.held_out * state * (1 + run.probes.held_out_probes)
        pairs = min(run.probes.gradient_pairs, 32)
        short = run.probes.model_copy(update={"gradient_pairs": pairs, "gradient_centres": 1})
        for probe in choose(learner, short, run.updates):
            key = (*heavy, type(probe), short.model_copy(update=_OFF | {"delta": False}))
            start, each, idle, end = self._shared(key, partial(self._probing, loop, probe))
            scale = probe.workload(run.probes, states) / probe.workload(short, _STATES)
            seconds += start + idle * run.updates + scale * (each * len(probe.times) + end)
        return seconds

    def _learning(self, run: TrainingRun) -> tuple[Fitting, float, float, float]:
        """A loop; and its time for an update, for one of many states, and for one alone."""
        data = made_up(run.learning, self.form(run), _STATES, self.device)
        quiet = run.probes.model_copy(update=_OFF | {"probe": ""})
        loop = Fitting(Training(data, replace(run, probes=quiet)))
        learner, rows = loop.training.learner, loop.rows[:128]
        (batch,) = learner.batches(loop.draw(1))
        update = _each(lambda: learner.update(batch))
        many, one = (_each(partial(evaluate, learner.network, data, r)) for r in (rows, rows[:1]))
        return loop, update, many / len(rows), one

    def _probing(self, loop: Fitting, probe: Probe) -> tuple[float, ...]:
        """A probe's time at the first update, at one that it measures, at any other, and after."""
        learner = loop.training.learner
        (batch,) = learner.batches(loop.draw(1))

        def around(update: int) -> float:
            seconds, result = _once(lambda: probe.before(update, batch)), learner.update(batch)
            return seconds + _once(lambda: probe.after(update, batch, result))

        start, each = around(1), around(max(probe.times)) if probe.times else 0
        idle = min(around(probe.total + later) for later in (1, 2, 3))
        return start, each, idle, _once(probe.traces)
