"""An expert as a function from a stack of frames to Q-values."""

import random

import numpy as np
import torch

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.expert.network import RainbowNetwork
from tdlens.expert.settings import DIVERGED
from tdlens.learning.fast.cuts import state_input


def finite_values(network: RainbowNetwork, states: torch.Tensor) -> np.ndarray:
    values = network.q_values(states).cpu().numpy()
    if not np.isfinite(values).all():
        raise UserError(DIVERGED)
    return values


class Policy:
    """Q_θ*: Rainbow with its noise off. Asking twice about one stack computes once."""

    has_values = True

    def __init__(self, network: RainbowNetwork) -> None:
        self.network = network.eval()
        self.begin(0)

    def begin(self, seed: int) -> None:
        """Called before each episode."""
        self._stack = self._values = np.zeros(0)

    def __call__(self, stack: np.ndarray) -> np.ndarray:
        if stack is not self._stack:
            with torch.no_grad():
                self._stack, self._values = stack, self._compute(stack)
        return self._values

    def _compute(self, stack: np.ndarray) -> np.ndarray:
        state = state_input(self.network.cut, stack, self.network.support.device)
        return finite_values(self.network, state)[0]


class OwnPolicy(Policy):
    """A user's expert. One that only names an action has no values; they read as one-hot."""

    def __init__(self, path: str, game: str, actions: int) -> None:
        self.path, self.actions = path, actions
        self.begin(0)
        self._policy = plugins.load(path)(game, actions)

    def begin(self, seed: int) -> None:
        super().begin(seed)
        # A policy that draws from a global generator must repeat its episodes too.
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        torch.manual_seed(seed)

    def _compute(self, stack: np.ndarray) -> np.ndarray:
        answer = np.asarray(self._policy(stack.copy() if len(stack) > 1 else stack[0].copy()))
        self.has_values = answer.ndim > 0
        if answer.shape == (self.actions,) and np.isfinite(answer).all():
            return answer.astype(np.float32)
        if answer.dtype.kind in "iu" and not self.has_values and 0 <= answer < self.actions:
            return np.eye(self.actions, dtype=np.float32)[answer]
        raise UserError(
            f"The expert `{self.path}` must return an action from 0 to {self.actions - 1}, or "
            f"{self.actions} finite Q-values, but gave {answer!r}."
        )
