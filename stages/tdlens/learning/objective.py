"""What an objective is: which output predicts a transition, its target, and the loss between."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from tdlens.learning.device import upload
from tdlens.learning.frozen import Frozen
from tdlens.learning.settings import Learning
from tdlens.learning.targets import one_step
from tdlens.learning.transitions import Transitions


def chosen(outputs: Tensor, columns: Tensor) -> Tensor:
    """Entry `columns[i]` of each row i of [n, k, …]."""
    if not outputs.is_cuda:
        return outputs.take_along_dim(columns.view(-1, *[1] * (outputs.dim() - 1)), dim=1)[:, 0]
    return masked_choice(outputs, columns)


def masked_choice(outputs: Tensor, columns: Tensor) -> Tensor:
    """`chosen` without a scatter in its gradient, which a GPU could only repeat by sorting."""
    mask = columns[:, None] == torch.arange(outputs.shape[1], device=outputs.device)
    return torch.where(mask.view(*mask.shape, *[1] * (outputs.dim() - 2)), outputs, 0).sum(dim=1)


class Objective(ABC):
    """Methods take `rows` [n] of usable transitions of `data`. A target of NaN means "none"."""

    saved: ClassVar[tuple[str, ...]] = ()
    """The attributes that a checkpoint must keep."""
    needs: ClassVar[tuple[str, ...]] = ()
    """What the data must have: `expert_values`, `ram`, or `whole_episodes` (no replay buffer)."""
    regression = True

    def __init__(self, data: Transitions, settings: Learning, seed: int) -> None:
        self.data, self.settings, self.seed = data, settings, seed

    @property
    def outputs(self) -> int:
        """How many numbers the network gives for a state."""
        return self.data.actions

    @abstractmethod
    def targets(self, rows: np.ndarray) -> np.ndarray:
        """What each transition's prediction should be. Probes call it too: it must only look."""

    def values(self, outputs: Tensor) -> Tensor:
        """Action values [n, actions] from the network's outputs [n, outputs]."""
        return outputs

    def loss(self, outputs: Tensor, columns: Tensor, targets: Tensor) -> Tensor:
        """Each transition's loss [n]: δ², or min(δ², |δ|). `columns` are the actions."""
        error = self.predictions(outputs, columns) - targets
        if self.settings.loss == "squared":
            return error.square()
        return torch.minimum(error.square(), error.abs())

    def predictions(self, outputs: Tensor, columns: Tensor) -> Tensor:
        return chosen(self.values(outputs), columns)

    def attach(self, network: nn.Module) -> None:  # noqa: B027
        """Called once, with the freshly drawn network."""

    def refresh(self, network: nn.Module) -> None:  # noqa: B027
        """Called after every `target_period` updates."""

    def catch_up(self) -> Iterator[None]:
        """Long work that `refresh` left for later. A checkpoint may be saved at each yield."""
        return iter(())

    def prepare(self, rows: np.ndarray) -> None:  # noqa: B027
        """Called with rows that are about to be trained on; never by a probe."""

    def trainable(self) -> np.ndarray:
        """Which rows have a target."""
        return self.data.usable

    def columns(self, rows: np.ndarray) -> np.ndarray:
        return self.data.action[rows]

    def training_targets(self, rows: np.ndarray) -> Tensor:
        """`targets` of prepared rows, on the device."""
        return upload(np.asarray(self.targets(rows), np.float32), self.data.frames.device)

    def td_targets(self, rows: np.ndarray) -> np.ndarray:
        """The one-step target of the `td` scoring."""
        return one_step(self.data.reward[rows], self.data.discount[rows], self.next_values(rows))

    def next_values(self, rows: np.ndarray) -> np.ndarray:
        """What `td_targets` bootstraps from: here, the expert."""
        return self.data.expert_q[self.data.after(rows)].max(axis=1)

    def scorings(self, rows: np.ndarray) -> np.ndarray:
        """The targets [3, n] of the `own`, `td` and `mc` scorings."""
        return np.stack([self.targets(rows), self.td_targets(rows), self.data.mc_return[rows]])


class Bootstrapped(Objective):
    """An objective with a frozen network θ⁻. As it stands, r + γ max Q_θ⁻(s′, ·)."""

    saved: ClassVar[tuple[str, ...]] = ("frozen",)

    def attach(self, network: nn.Module) -> None:
        self.frozen = Frozen(network, self.data, self.outputs, self.values)

    def refresh(self, network: nn.Module) -> None:
        self.frozen.refresh(network)

    def prepare(self, rows: np.ndarray) -> None:
        self.frozen.fill(self.data.after(rows))

    def next_values(self, rows: np.ndarray) -> np.ndarray:
        return self.frozen.values(self.data.after(rows)).max(axis=1)

    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self.td_targets(rows)

    def scorings(self, rows: np.ndarray) -> np.ndarray:
        if type(self).targets is not Bootstrapped.targets:
            return super().scorings(rows)
        own = self.targets(rows)
        return np.stack([own, own, self.data.mc_return[rows]])
