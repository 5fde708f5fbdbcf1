"""Train one game's expert, and score it beside random play."""

import copy
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl
from PIL import Image

from tdlens.atari.env import Atari
from tdlens.atari.play import play, score
from tdlens.atari.settings import Emulator
from tdlens.expert.agent import Agent
from tdlens.expert.policy import Policy
from tdlens.expert.settings import Rainbow
from tdlens.seeding import subseed
from tdlens.store.layout import WEIGHTS
from tdlens.store.traces import write_traces
from tdlens.store.weights import save_weights
from tdlens.store.workspace import Workspace

_CLIP = slice(60, 300)
"""The steps of the first evaluation episode that the report shows."""


class _Progress:
    saved = ("agent", "scores")

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.scores: list[dict[str, Any]] = []


def run(values: dict[str, Any], space: Workspace) -> dict[str, Any]:
    settings, emulator = Rainbow.pick(values), Emulator.pick(values)
    env = Atari(values["game"], emulator)
    state = _Progress(agent := Agent(env, settings, space.device))
    space.resume(state)
    while agent.steps < settings.steps:
        agent.step()
        space.tick(state, 0.9 * agent.steps / settings.steps)

    policy = Policy(copy.deepcopy(agent.online), settings.network)
    seeds = [subseed(settings.seed, "evaluation", i) for i in range(settings.evaluation_episodes)]
    matches = [(player, seed) for player in ("expert", "random") for seed in seeds]
    for player, seed in matches[len(state.scores) :]:
        won = score(env, seed, settings.evaluation_epsilon, policy if player == "expert" else None)
        state.scores.append({"player": player, "seed": seed, "score": won})
        space.tick(state, 0.9 + 0.1 * len(state.scores) / len(matches))

    _film(env, policy, seeds[0], settings.evaluation_epsilon, space.out / "clip.gif")
    write_traces(
        space.out, {"curve": pl.DataFrame(agent.curve), "scores": pl.DataFrame(state.scores)}
    )
    return {"digest": save_weights(agent.online, space.out / WEIGHTS)}


def _film(env: Atari, policy: Policy, seed: int, epsilon: float, path: Path) -> None:
    steps = islice(play(env, seed, epsilon, policy), _CLIP.stop)
    screens = [Image.fromarray(env.ale.getScreenRGB()) for _ in steps]
    first, *rest = screens[_CLIP] or screens
    milliseconds = 1000 * env.settings.frame_skip // 60
    first.save(path, save_all=True, append_images=rest, duration=milliseconds, loop=0)
