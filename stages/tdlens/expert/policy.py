"""A trained expert as a function from a stack of frames to Q-values."""

import numpy as np
import torch

from tdlens.expert.network import RainbowNetwork
from tdlens.learning.frames import state_input
from tdlens.learning.networks import CUTS


class Policy:
    """Q_θ*: the expert with its noise off. Asking twice about one stack computes once."""

    def __init__(self, network: RainbowNetwork, name: str) -> None:
        self.network, self.cut = network.eval(), CUTS[name]
        self._stack = self._values = np.zeros(0)

    @torch.no_grad()
    def __call__(self, stack: np.ndarray) -> np.ndarray:
        if not np.array_equal(stack, self._stack):
            state = state_input(self.cut, stack, self.network.support.device)
            self._stack, self._values = stack, self.network.q_values(state)[0].cpu().numpy()
        return self._values
