"""Train MsPacman experts by two recipes on the same seeds, and compare their times and scores.

    python tests/rehearsal/experts.py [seed ...]

The recipes are `parallel`, and `data_efficient` as the size `overnight` runs it. Two experts train
at once, and each is scored on the same 30 episodes. Five seeds take about 20 minutes on two cores.
"""

import multiprocessing
import os
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from tdlens.envs.atari import Atari
from tdlens.envs.play import score
from tdlens.expert.emulators import agent_for
from tdlens.expert.policy import Policy
from tdlens.expert.settings import resolve_expert
from tdlens.fanout.environment import WORKER_ENVIRONMENT
from tdlens.fanout.worker import claim_device
from tdlens.params import load_params
from tdlens.report.stats.intervals import student

OPEN = partial(Atari, "MsPacman")


def train(name, sized, seed):
    """Returns the seconds of training, and the mean score."""
    shared = load_params(Path(__file__).parents[2] / "params.yaml")["expert"]
    settings, start = resolve_expert(shared, sized | {"seed": seed}), time.perf_counter()
    agent = agent_for(OPEN, settings, claim_device("cpu"))
    while agent.steps < settings.steps:
        agent.step()
    seconds, env, policy = time.perf_counter() - start, OPEN(), Policy(agent.online)
    won = np.mean([score(env, episode, 0.001, policy) for episode in range(30)])
    print(f"{name:<10} seed {seed}: {seconds:4.0f} s, score {won:4.0f}", flush=True)
    return seconds, won


def compare(recipes, seeds):
    os.environ.update(WORKER_ENVIRONMENT)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        jobs = [[pool.submit(train, *recipe, seed) for recipe in recipes.items()] for seed in seeds]
    results = np.array([[job.result() for job in row] for row in jobs])
    (first, *_), base = recipes, results[:, 0]
    for name, own in zip(recipes, results.swapaxes(0, 1), strict=True):
        seconds, won = own.mean(axis=0)
        more = "{:+.0f} [{:+.0f}, {:+.0f}]".format(*student(own[:, 1] - base[:, 1]))
        share = seconds / base[:, 0].mean()
        print(f"{name}: {seconds:.0f} s, score {won:.0f}; against {first}, {share:.2f}× and {more}")


if __name__ == "__main__":
    sizes = load_params(Path(__file__).parents[2] / "params.yaml")["sizes"]
    both = {"overnight": sizes["overnight"]["expert"], "parallel": {"recipe": "parallel"}}
    compare(both, [int(seed) for seed in sys.argv[1:]] or range(5))
