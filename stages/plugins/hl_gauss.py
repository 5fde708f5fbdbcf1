"""An example head: HL-Gauss (Imani and White, 2018). Name it as `plugins.hl_gauss:HLGauss`."""

from typing import Any

import torch
from torch import Tensor

import tdlens


class HLGauss(tdlens.Bootstrapped):
    """Q-learning as classification: each action has `bins` logits over values from `low` to `high`.

    The label is a Gaussian around the target, `spread` bins wide.
    """

    def __init__(
        self,
        *arguments: Any,
        bins: int = 51,
        low: float = -10.0,
        high: float = 10.0,
        spread: float = 0.75,
    ) -> None:
        super().__init__(*arguments)
        self.bins, self.sigma = bins, spread * (high - low) / bins
        self.edges = torch.linspace(low, high, bins + 1)

    @property
    def outputs(self) -> int:
        return self.data.actions * self.bins

    def values(self, outputs: Tensor) -> Tensor:
        edges = self.edges.to(outputs)
        odds = outputs.view(len(outputs), -1, self.bins).softmax(dim=2)
        return odds @ ((edges[:-1] + edges[1:]) / 2)

    def loss(self, outputs: Tensor, columns: Tensor, targets: Tensor) -> Tensor:
        edges = self.edges.to(outputs)
        centres = targets.clamp(edges[0], edges[-1])[:, None]
        mass = torch.special.ndtr((edges - centres) / self.sigma).diff()
        logits = outputs.view(len(outputs), -1, self.bins)[range(len(outputs)), columns]
        return -(mass / mass.sum(dim=1, keepdim=True) * logits.log_softmax(dim=1)).sum(dim=1)
