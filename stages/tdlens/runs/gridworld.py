"""A run on the gridworld: fitted Q-iteration on random walks, with Q* as the expert."""

import numpy as np
import torch

from tdlens.envs.gridworld import MOVES, Gridworld
from tdlens.learning.frames import Frames
from tdlens.learning.settings import Learning
from tdlens.learning.transitions import Transitions
from tdlens.runs.controls import shuffle_states
from tdlens.runs.fitting import Fitting
from tdlens.runs.kinds import GridworldRun
from tdlens.runs.training import Training
from tdlens.seeding import stream, subseed
from tdlens.store.records import Results
from tdlens.store.rollouts import Rollout
from tdlens.store.workspace import Workspace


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


def run(run: GridworldRun, space: Workspace) -> Results:
    env = Gridworld(run.maze, run.seed)
    data = random_walks(env, run.learning, run.seed, space.device)
    data.extras = {"maze": env}
    if run.unseen.held_out:
        other = subseed(run.seed, "held-out walks")
        data.extras["held_out"] = random_walks(env, run.learning, other, space.device)
    if run.length.shuffle_states:
        shuffle_states(data, run.seed)
    Fitting(training := Training(data, run)).run(space)
    return training.write(space.out)
