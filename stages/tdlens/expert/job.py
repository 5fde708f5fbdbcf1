"""Train one game's expert, unless it is the user's own, and score it beside random play."""

import copy
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl
from PIL import Image

from tdlens.envs.atari import Atari
from tdlens.envs.games import open_game
from tdlens.envs.play import Environment, play, score
from tdlens.expert.agent import Agent
from tdlens.expert.atoms import as_learnt, fitted_limit, random_play
from tdlens.expert.emulators import agent_for
from tdlens.expert.policy import OwnPolicy, Policy
from tdlens.expert.settings import ExpertSettings, Scoring
from tdlens.seeding import subseed
from tdlens.store.layout import WEIGHTS
from tdlens.store.records import Results
from tdlens.store.traces import write_traces
from tdlens.store.weights import save_weights
from tdlens.store.workspace import Workspace

_CLIP = slice(60, 300)
"""The steps of the first evaluation episode that the report shows."""


class _Progress:
    saved = ("agent", "scores")

    def __init__(self, agent: Agent | None) -> None:
        self.agent = agent
        self.scores: list[dict[str, str | float]] = []


def run(settings: ExpertSettings, space: Workspace) -> Results:
    open_env = partial(open_game, settings.environment)
    env, rainbow, clip = open_env(), settings.rainbow, not settings.raw_rewards
    if rainbow is None:
        space.resume(state := _Progress(None))
        own = OwnPolicy(settings.expert, settings.game, env.actions) if settings.expert else None
        _evaluate(env, own, settings.scoring, state, space)
        return {}
    fitted = {}
    if rainbow.value_limit == "auto":
        fitted["value_limit"] = fitted_limit(as_learnt(random_play(env), clip), rainbow.gamma)
    agent = agent_for(open_env, rainbow.with_results(fitted), space.device, clip)
    space.resume(state := _Progress(agent))
    while agent.steps < agent.settings.steps:
        agent.step()
        space.tick(state, 0.9 * agent.steps / agent.settings.steps)
    _evaluate(env, Policy(copy.deepcopy(agent.online)), settings.scoring, state, space)
    write_traces(space.out, {"curve": pl.DataFrame(agent.curve)})
    return {"digest": save_weights(agent.online, space.out / WEIGHTS)} | fitted


def _evaluate(
    env: Environment,
    policy: Policy | None,
    scoring: Scoring,
    state: _Progress,
    space: Workspace,
) -> None:
    epsilon, episodes = scoring.evaluation_epsilon, range(scoring.evaluation_episodes)
    seeds = [subseed(scoring.seed, "evaluation", episode) for episode in episodes]
    players = ("expert", "random") if policy else ("random",)
    matches = [(player, seed) for player in players for seed in seeds]
    for player, seed in matches[len(state.scores) :]:
        if policy:
            policy.begin(seed)
        won = score(env, seed, epsilon, policy if player == "expert" else None)
        state.scores.append({"player": player, "seed": seed, "score": won})
        space.tick(state, 0.9 + 0.1 * len(state.scores) / len(matches))
    write_traces(space.out, {"scores": pl.DataFrame(state.scores)})
    if policy and isinstance(env, Atari):
        _film(env, policy, seeds[0], epsilon, space.out / "clip.gif")


def _film(env: Atari, policy: Policy, seed: int, epsilon: float, path: Path) -> None:
    policy.begin(seed)
    steps = islice(play(env, seed, epsilon, policy), _CLIP.stop)
    screens = [Image.fromarray(env.ale.getScreenRGB()) for _ in steps]
    first, *rest = screens[_CLIP] or screens
    milliseconds = 1000 * env.settings.frame_skip // 60
    first.save(path, save_all=True, append_images=rest, duration=milliseconds, loop=0)
