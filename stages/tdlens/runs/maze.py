"""A run on the gridworld: fitted Q-iteration on random walks, with Q* as the expert."""

from typing import Any

import numpy as np
import polars as pl
import torch

from tdlens.gridworld.env import MOVES, Gridworld
from tdlens.gridworld.settings import Maze
from tdlens.learning.frames import Frames
from tdlens.learning.learner import Batch, Learner, Update
from tdlens.learning.settings import Learning
from tdlens.learning.transitions import Transitions
from tdlens.probes.probe import Probe, evenly
from tdlens.probes.settings import Probing
from tdlens.runs.fitting import Fitting
from tdlens.runs.settings import Offline
from tdlens.runs.training import Training
from tdlens.seeding import stream, subseed
from tdlens.store.rollouts import Rollout
from tdlens.store.workspace import Workspace


class Exact(Probe):
    """The RMS error to Q*, and the greedy policy's exact discounted return from a random start."""

    saved = ("rows",)

    def __init__(self, learner: Learner, settings: Probing, total: int, env: Gridworld) -> None:
        super().__init__(learner, settings, total)
        self.env, self.times = env, set(evenly(total, settings.feature_probes or 1))
        self.optimal = env.optimal_q(learner.settings.gamma)[: env.goal]
        self.inputs = (
            torch.from_numpy(env.observations[: env.goal, None]).to(learner.device).float()
        )
        self.rows: list[dict[str, Any]] = []

    def after(self, update: int, batch: Batch, result: Update) -> None:
        if update in self.times:
            q = self.learner.action_values(self.inputs).cpu().double().numpy()
            values = self.env.policy_values(q.argmax(axis=1), self.learner.settings.gamma)
            self.rows.append(
                {
                    "update": update,
                    "error": float(np.sqrt(np.mean((q - self.optimal) ** 2))),
                    "return": float(values[:-1].mean()),
                    "optimal_return": float(self.optimal.max(axis=1).mean()),
                }
            )

    def traces(self) -> dict[str, pl.DataFrame]:
        return {"exact": pl.DataFrame(self.rows)}


def random_walks(
    env: Gridworld, settings: Learning, seed: int, device: torch.device
) -> Transitions:
    """Whole episodes of the uniform policy."""
    rng = stream(seed, "exploration")
    states, actions, rewards, endings = [], [], [], []
    lengths: list[int] = []
    while sum(lengths) < env.settings.maze_steps:
        states.append(env.reset(seed=subseed(seed, "episode", len(lengths)))[1]["state"])
        lengths.append(0)
        terminated = truncated = False
        while not (terminated or truncated):
            actions.append(action := int(rng.integers(len(MOVES))))
            _, reward, terminated, truncated, info = env.step(action)
            states.append(info["state"])
            rewards.append(reward)
            lengths[-1] += 1
        endings.append(terminated)
    rollout = Rollout(
        np.zeros((len(states), 0), np.uint8),
        env.optimal_q(settings.gamma)[states].astype(np.float32),
        np.array(actions),
        np.array(rewards),
        np.array(lengths),
        np.array(endings),
    )
    store = np.pad(env.observations[states], ((0, 1), (0, 0)))[:, None]
    return Transitions.from_rollout(
        rollout, Frames(torch.from_numpy(store).to(device)), 1, settings
    )


def run(values: dict[str, Any], space: Workspace) -> dict[str, Any]:
    env = Gridworld(Maze.pick(values), values["seed"])
    data = random_walks(env, Learning.pick(values), values["seed"], space.device)
    training = Training(data, values, Offline.pick(values).updates)
    training.watch(Exact, env)
    Fitting(training).run(space)
    return training.write(space.out)
