"""Record one game and seed of D*."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tdlens.atari.env import Atari
from tdlens.atari.play import Values, play
from tdlens.atari.settings import Emulator
from tdlens.expert.network import RainbowNetwork
from tdlens.expert.policy import Policy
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


def record_episode(env: Atari, policy: Values, seed: int, epsilon: float) -> Episode:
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


def run(values: dict[str, Any], space: Workspace) -> dict[str, Any]:
    settings, emulator = Recording.pick(values), Emulator.pick(values)
    env = Atari(values["game"], emulator)
    rainbow = Rainbow.pick(Record.read(space.inputs["expert"].with_name(RECORD)).settings)
    network = RainbowNetwork(rainbow, env.actions).to(space.device)
    load_weights(network, space.inputs["expert"])
    policy = Policy(network, rainbow.network)
    lengths: list[int] = []
    scores: list[float] = []

    def episodes() -> Iterator[Episode]:
        while sum(lengths) < settings.steps:
            # Finished episodes are this job's checkpoints.
            path = space.folder / f"episode{len(lengths)}.npz"
            if (episode := _recall(path)) is None:
                seed = subseed(values["seed"], "rollout", len(lengths))
                episode = record_episode(env, policy, seed, settings.epsilon)
                np.savez_compressed(path, **episode._asdict())
            lengths.append(len(episode.actions))
            scores.append(float(episode.rewards.sum()))
            space.report(min(1, sum(lengths) / settings.steps))
            yield episode

    attributes = {"game": values["game"], "seed": values["seed"], "epsilon": settings.epsilon}
    attributes |= emulator.plain() | {f"version_{k}": v for k, v in library_versions().items()}
    digest = write_rollout(space.out / ROLLOUT, episodes(), attributes)
    return {
        "digest": digest,
        "steps": sum(lengths),
        "episodes": len(lengths),
        "mean_score": float(np.mean(scores)),
    }


def _recall(path: Path) -> Episode | None:
    if not is_sound(path):
        return None
    with np.load(path) as arrays:
        return Episode(**{name: arrays[name][()] for name in Episode._fields})
