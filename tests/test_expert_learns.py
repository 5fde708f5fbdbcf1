"""Rainbow learns: values that are known exactly, and a real game."""

import copy

import numpy as np
import torch
from numpy.testing import assert_allclose

from project import typed
from tdlens.envs.games import open_game
from tdlens.envs.play import score
from tdlens.expert.agent import Agent
from tdlens.expert.policy import Policy
from tdlens.expert.settings import Rainbow
from tdlens.params.games import environment_of, resolve_expert


class Corridor:
    """Three cells. Action 1 moves on, and pays 1 for leaving the last; action 0 ends the game."""

    actions, shape = 2, (3,)

    def reset(self, *, seed=None):
        self.cell = 0
        return self._seen(), {"ram": np.zeros(0, np.uint8)}

    def step(self, action):
        self.cell += int(action)
        won = self.cell == 3
        return self._seen(), float(won), won or not action, False, {"ram": np.zeros(0, np.uint8)}

    def _seen(self):
        return (np.arange(3) == self.cell).astype(np.float32)


def _trained(agent):
    while agent.steps < agent.settings.steps:
        agent.step()
    return Policy(agent.online)


def test_rainbow_finds_the_values_of_a_corridor():
    lengths = {"steps": 1200, "warmup": 400, "replay": 2000, "update_period": 1}
    settings = Rainbow(
        network="small", n_step=1, lr=2e-3, gamma=0.5, target_period=50, value_limit=2.0, **lengths
    )
    policy = _trained(Agent(Corridor(), settings, torch.device("cpu")))
    values = [policy(cell[None]) for cell in np.eye(3, dtype=np.float32)]
    assert_allclose(values, [[0, 0.25], [0, 0.5], [0, 1]], atol=0.03)


def test_rainbow_beats_random_play_and_its_untrained_self():
    params = typed()
    env = open_game(environment_of(params, "MinAtarBreakout"))
    settings = resolve_expert(params.expert, {"recipe": "minatar", "steps": 6000})
    agent = Agent(env, settings, torch.device("cpu"))
    untrained = Policy(copy.deepcopy(agent.online))
    trained, *rivals = (
        np.array([score(env, seed, 0.001, policy) for seed in range(60)])
        for policy in (_trained(agent), untrained, None)
    )
    for rival in rivals:
        error = np.sqrt((trained.var(ddof=1) + rival.var(ddof=1)) / 60)
        assert trained.mean() > rival.mean() + 3 * error
