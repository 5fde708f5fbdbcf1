"""Q-learning on MinAtar's Breakout as the size `minatar_short` runs it, against a textbook DQN.

Our turn is a whole run, from building the network to writing the traces. The peer's is a shorter
run of the same proportions. Neither side plays evaluation episodes.
"""

import copy
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain, count, repeat
from pathlib import Path

import numpy as np
import torch

from tdlens.bench.ours import UNPROBED, Contestant, rate
from tdlens.envs.games import open_game
from tdlens.envs.registry import maker
from tdlens.envs.settings import MINATAR_GAMES, Game
from tdlens.learning.networks import textbook
from tdlens.learning.settings import Learning
from tdlens.params import PATH, load_params
from tdlens.params.studies import expand
from tdlens.probes.settings import SWITCHES
from tdlens.project.scaffold import template
from tdlens.rollouts.episodes import record_episode
from tdlens.runs import offline
from tdlens.runs.kinds import OfflineRun, OnlineRun
from tdlens.runs.online import Control
from tdlens.settings import Values
from tdlens.store.rollouts import Episode, write_rollout
from tdlens.store.workspace import Workspace

_NAME = "MinAtarBreakout"
GAME = Game(game=_NAME, environment=MINATAR_GAMES[_NAME])
_SIZE = "minatar_short"
DATASET_STEPS, HELD_OUT_STEPS = 10_000, 3000

_FIRST_SHARE, _PEER_SHARE = 0.1, 0.15
"""Of a whole run: the turn that only warms up, and the peer's turns."""
_CHANNELS, _SIDE, _ACTIONS = 4, 10, 3
_PADDLE, _BALL, _TRAIL = range(3)
_STAY, _LEFT, _RIGHT = range(_ACTIONS)
_EPSILON = 0.1


@cache
def _shipped(study: str) -> Values:
    """The settings of the study's first run, which is Q-learning with Adam on Breakout."""
    return expand(load_params(template() / PATH, _SIZE, [study]), _SIZE, study)[0].settings.plain()


def _settings(study: str, probed: bool, share: float, lengths: tuple[str, ...]) -> Values:
    values = _shipped(study) | {key: int(share * _shipped(study)[key]) for key in lengths}
    return values if probed else values | dict.fromkeys(SWITCHES, 0) | UNPROBED


def offline_run(probed: bool, share: float = 1) -> OfflineRun:
    values = _settings("evaluation", probed, share, ("updates",))
    return OfflineRun.parse(values | {"held_out": HELD_OUT_STEPS if probed else 0})


def online_run(probed: bool, share: float = 1) -> OnlineRun:
    lengths = ("steps", "warmup", "epsilon_steps")
    return OnlineRun.parse(_settings("control", probed, share, lengths))


def _follow_ball(stack: np.ndarray) -> np.ndarray:
    """Stands in for an expert. Random play's episodes are shorter than a gain probe's window."""
    columns = stack[-1].any(axis=0).argmax(axis=0)
    gap = 2 * columns[_BALL] - columns[_TRAIL] - columns[_PADDLE]
    return np.eye(_ACTIONS, dtype=np.float32)[{0: _STAY, -1: _LEFT, 1: _RIGHT}[np.sign(gap)]]


@cache
def _episodes(steps: int) -> list[Episode]:
    env, seeds, episodes = open_game(GAME), count(steps), []
    while steps > 0:
        episodes.append(record_episode(env, _follow_ball, next(seeds), _EPSILON))
        steps -= len(episodes[-1].actions)
    return episodes


def _turns(train: Callable[[float], int], share: float = 1) -> Contestant:
    """`train` makes a share of a whole run, and returns how many updates that was."""
    shares: Iterator[float] = chain([_FIRST_SHARE], repeat(share))

    def turn() -> float:
        made: list[int] = []
        return rate(1, lambda: made.append(train(next(shares))))() * made[0]

    return turn


def ours_offline(device: torch.device, probed: bool) -> Contestant:
    scratch = tempfile.TemporaryDirectory()
    parts = {"rollout": DATASET_STEPS} | ({"held_out": HELD_OUT_STEPS} if probed else {})
    inputs = {name: Path(scratch.name, f"{name}.h5") for name in parts}
    for name, steps in parts.items():
        write_rollout(inputs[name], _episodes(steps), {})

    def train(share: float) -> int:
        space = Workspace(Path(tempfile.mkdtemp(dir=scratch.name)), Path(scratch.name), inputs)
        space.device = device
        return int(offline.run(offline_run(probed, share), space)["updates"])

    return _turns(train)


def ours_online(device: torch.device, probed: bool) -> Contestant:
    def train(share: float) -> int:
        control = Control(online_run(probed, share), device)
        control.evaluation_steps.clear()
        while control.steps < control.settings.steps:
            control.step()
        with tempfile.TemporaryDirectory() as folder:
            return int(control.training.write(Path(folder))["updates"])

    return _turns(train)


class TextbookDQN:
    """Plain PyTorch, with its replay memory as float tensors on the device."""

    def __init__(self, settings: Learning, capacity: int, device: torch.device) -> None:
        self.settings, self.device = settings, device
        self.q = textbook((_CHANNELS, _SIDE, _SIDE), _ACTIONS, "grid").to(device)
        self.target = copy.deepcopy(self.q)
        self.optimizer = torch.optim.Adam(
            self.q.parameters(), settings.lr, weight_decay=settings.weight_decay
        )
        self.states, self.later = torch.zeros(2, capacity, _CHANNELS, _SIDE, _SIDE, device=device)
        self.rewards, self.discounts = torch.zeros(2, capacity, device=device)
        self.actions = torch.zeros(capacity, 1, dtype=torch.long, device=device)
        self.stored = self.updates = 0

    def state(self, frame: np.ndarray) -> torch.Tensor:
        return torch.as_tensor(frame, dtype=torch.float32, device=self.device).permute(2, 0, 1)

    def remember(
        self, state: torch.Tensor, action: int, reward: float, later: torch.Tensor, ended: bool
    ) -> None:
        row, self.stored = self.stored, self.stored + 1
        self.states[row], self.actions[row], self.later[row] = state, action, later
        self.rewards[row], self.discounts[row] = reward, 0 if ended else self.settings.gamma

    def update(self) -> None:
        rows = torch.randint(self.stored, (self.settings.batch_size,), device=self.device)
        with torch.no_grad():
            best = self.target(self.later[rows]).amax(dim=1)
            targets = self.rewards[rows] + self.discounts[rows] * best
        values = self.q(self.states[rows]).gather(1, self.actions[rows])[:, 0]
        self.optimizer.zero_grad()
        torch.nn.functional.mse_loss(values, targets).backward()
        self.optimizer.step()
        self.updates += 1
        if self.updates % self.settings.target_period == 0:
            self.target.load_state_dict(self.q.state_dict())


def textbook_offline(device: torch.device) -> Contestant:
    episodes = _episodes(DATASET_STEPS)
    dqn = TextbookDQN(offline_run(False).learning, sum(len(e.actions) for e in episodes), device)
    for episode in episodes:
        states = [dqn.state(frame) for frame in episode.frames]
        for t, (action, reward) in enumerate(zip(episode.actions, episode.rewards, strict=True)):
            ended = episode.terminated and t + 1 == len(episode.actions)
            dqn.remember(states[t], int(action), float(reward), states[t + 1], ended)

    def train(share: float) -> int:
        for _ in range(updates := offline_run(False, share).length.updates):
            dqn.update()
        return updates

    return _turns(train, _PEER_SHARE)


def textbook_online(device: torch.device) -> Contestant:
    env = maker(MINATAR_GAMES[_NAME], None)()

    def train(share: float) -> int:
        run, rng = online_run(False, share), np.random.default_rng(0)
        dqn = TextbookDQN(run.learning, run.online.steps, device)
        state = dqn.state(env.reset(seed=0)[0])
        for step in range(1, run.online.steps + 1):
            if rng.random() < run.online.epsilon(step):
                action = int(rng.integers(_ACTIONS))
            else:
                with torch.no_grad():
                    action = int(dqn.q(state[None]).argmax())
            frame, reward, terminated, truncated, _ = env.step(action)
            dqn.remember(state, action, float(reward), later := dqn.state(frame), terminated)
            state = dqn.state(env.reset()[0]) if terminated or truncated else later
            if step > run.online.warmup:
                dqn.update()
        return dqn.updates

    return _turns(train, _PEER_SHARE)
