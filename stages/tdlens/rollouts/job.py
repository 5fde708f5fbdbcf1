"""Record one game and seed of D*, or of the episodes that are held out beside it."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tdlens.envs.games import open_game
from tdlens.envs.play import Environment, Values, play
from tdlens.envs.settings import Game, frame_bytes
from tdlens.expert.network import RainbowNetwork
from tdlens.expert.policy import OwnPolicy, Policy
from tdlens.expert.settings import Rainbow
from tdlens.rollouts.settings import Recording
from tdlens.seeding import subseed
from tdlens.store.checkpoint import is_sound
from tdlens.store.layout import RECORD, ROLLOUT
from tdlens.store.records import Record
from tdlens.store.rollouts import Episode, write_rollout
from tdlens.store.versions import library_versions
from tdlens.store.weights import load_weights
from tdlens.store.workspace import Workspace


def record_episode(env: Environment, policy: Values, seed: int, epsilon: float) -> Episode:
    """One whole episode, with the policy's values in every state."""
    steps, values = [], []
    for step, stack in play(env, seed, epsilon, policy):
        steps.append(step)
        values.append(policy(stack))
    return Episode(
        frames=np.stack([step.frame for step in steps]),
        ram=np.stack([step.ram for step in steps]),
        expert_q=np.stack(values),
        actions=np.array([step.action for step in steps[1:]]),
        rewards=np.array([step.reward for step in steps[1:]]),
        terminated=steps[-1].terminated,
        seed=seed,
    )


def _expert(env: Environment, values: dict[str, Any], space: Workspace) -> Policy:
    if "expert" in values:
        return OwnPolicy(values["expert"], values["game"], env.actions)
    rainbow = Rainbow.pick(Record.read(space.inputs["expert"].with_name(RECORD)).settings)
    network = RainbowNetwork(rainbow, env.actions, env.shape).to(space.device)
    load_weights(network, space.inputs["expert"])
    return Policy(network)


def run(values: dict[str, Any], space: Workspace) -> dict[str, Any]:
    settings, env = Recording.pick(values), open_game(Game.pick(values))
    policy = _expert(env, values, space)
    purpose = "held-out rollout" if settings.held_out else "rollout"
    lengths: list[int] = []
    scores: list[float] = []

    def episodes() -> Iterator[Episode]:
        while sum(lengths) < settings.steps:
            # Finished episodes are this job's checkpoints.
            path = space.folder / f"episode{len(lengths)}.npz"
            if (episode := _recall(path)) is None:
                seed = subseed(values["seed"], purpose, len(lengths))
                policy.begin(seed)
                episode = record_episode(env, policy, seed, settings.epsilon)
                if not policy.has_values:
                    episode.expert_q[:] = np.nan
                np.savez_compressed(path, **episode._asdict())
            lengths.append(len(episode.actions))
            scores.append(float(episode.rewards.sum()))
            space.report(min(1, sum(lengths) / settings.steps))
            yield episode

    versions = {f"version_{name}": version for name, version in library_versions().items()}
    attributes = dict(sorted(values.items())) | versions
    digest = write_rollout(space.out / ROLLOUT, episodes(), attributes)
    return {
        "digest": digest,
        "steps": sum(lengths),
        "episodes": len(lengths),
        "frame_bytes": frame_bytes(env.shape),
        "mean_score": float(np.mean(scores)),
    }


def _recall(path: Path) -> Episode | None:
    if not is_sound(path, Episode._fields[-1]):
        return None
    with np.load(path) as arrays:
        return Episode(**{name: arrays[name][()] for name in Episode._fields})
