"""The objectives. Each says which output predicts a transition, and what its target is."""

import hashlib
from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from tdlens.learning.frozen import Frozen
from tdlens.learning.settings import Learning
from tdlens.learning.targets import lambda_returns, one_step
from tdlens.learning.transitions import Transitions
from tdlens.seeding import subseed


def chosen(outputs: Tensor, columns: Tensor) -> Tensor:
    """One output [n] of each row of [n, outputs]."""
    return outputs.gather(1, columns[:, None])[:, 0]


class Objective(ABC):
    """All methods take `rows` [n] of usable transitions. A target of NaN means "none"."""

    saved: ClassVar[tuple[str, ...]] = ()
    regression = True

    def __init__(self, data: Transitions, settings: Learning, seed: int) -> None:
        self.data, self.settings, self.seed = data, settings, seed

    @property
    def outputs(self) -> int:
        return self.data.actions

    def attach(self, network: nn.Module) -> None:  # noqa: B027
        """Called once, with the freshly drawn network."""

    def refresh(self, network: nn.Module) -> None:  # noqa: B027
        """Called after every `target_period` updates."""

    def prepare(self, rows: np.ndarray) -> None:  # noqa: B027
        """Called with rows that are about to be trained on; never by a probe."""

    def trainable(self) -> np.ndarray:
        """Which rows have a target."""
        return self.data.usable

    def columns(self, rows: np.ndarray) -> np.ndarray:
        return self.data.action[rows]

    @abstractmethod
    def targets(self, rows: np.ndarray) -> np.ndarray: ...

    def td_targets(self, rows: np.ndarray) -> np.ndarray:
        """The one-step target of the `td` scoring; here, bootstrapped from the expert."""
        return self._one_step(rows, self.data.expert_q[self.data.after(rows)].max(axis=1))

    def scorings(self, rows: np.ndarray) -> np.ndarray:
        """The targets [3, n] of the `own`, `td` and `mc` scorings."""
        return np.stack([self.targets(rows), self.td_targets(rows), self.data.mc_return[rows]])

    def loss(self, outputs: Tensor, columns: Tensor, targets: Tensor) -> Tensor:
        """Each transition's loss: δ², or min(δ², |δ|)."""
        error = chosen(outputs, columns) - targets
        if self.settings.loss == "squared":
            return error.square()
        return torch.minimum(error.square(), error.abs())

    def _one_step(self, rows: np.ndarray, next_values: np.ndarray) -> np.ndarray:
        return one_step(self.data.reward[rows], self.data.discount[rows], next_values)


class MonteCarlo(Objective):
    """Eq. 10: the discounted return within the episode."""

    def trainable(self) -> np.ndarray:
        return self.data.usable & ~np.isnan(self.data.mc_return)

    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self.data.mc_return[rows]


class Regression(Objective):
    """Eq. 11: Q_θ*(s, a)."""

    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self.data.expert_q[rows, self.data.action[rows]]


class TDStar(Objective):
    """Eq. 12: r + γ max Q_θ*(s′, ·)."""

    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self.td_targets(rows)


class QLearning(Objective):
    """Eq. 5: r + γ max Q_θ⁻(s′, ·)."""

    saved: ClassVar[tuple[str, ...]] = ("frozen",)

    def attach(self, network: nn.Module) -> None:
        self.frozen = Frozen(network, self.data, self.outputs)

    def refresh(self, network: nn.Module) -> None:
        self.frozen.refresh(network)

    def prepare(self, rows: np.ndarray) -> None:
        self.frozen.fill(self.data.after(rows))

    def next_values(self, rows: np.ndarray) -> np.ndarray:
        return self.frozen.values(self.data.after(rows)).max(axis=1)

    def td_targets(self, rows: np.ndarray) -> np.ndarray:
        return self._one_step(rows, self.next_values(rows))

    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self.td_targets(rows)

    def scorings(self, rows: np.ndarray) -> np.ndarray:
        own = self.targets(rows)
        return np.stack([own, own, self.data.mc_return[rows]])


class Sarsa(QLearning):
    """Eq. 6: r + γ Q_θ⁻(s′, a′). Past a time limit, a′ is the expert's greedy action."""

    def __init__(self, data: Transitions, settings: Learning, seed: int) -> None:
        super().__init__(data, settings, seed)
        last = np.append(data.position[1:] == 0, True)
        self._taken = np.where(last, data.expert_q.argmax(axis=1), data.action)

    def next_values(self, rows: np.ndarray) -> np.ndarray:
        following = self.data.after(rows)
        columns = self._taken[following] if self.outputs > 1 else 0
        return self.frozen.values(following)[np.arange(len(rows)), columns]


class TDLambda(Sarsa):
    """Eq. 8: the λ-return from θ⁻, fitted by V(s) or, in the Q form, by Q(s, a)."""

    saved = ("frozen", "returns")

    @property
    def outputs(self) -> int:
        return 1 if self.settings.lambda_form == "v" else self.data.actions

    def attach(self, network: nn.Module) -> None:
        super().attach(network)
        self.returns = np.zeros(self.data.capacity, np.float32)
        self.refresh(network)

    def refresh(self, network: nn.Module) -> None:
        super().refresh(network)
        data, gamma, lam = self.data, self.settings.gamma, self.settings.lam
        for steps in data.episodes():
            self.prepare(steps)
            terminated = data.discount[steps[-1]] == 0
            values = self.next_values(steps)
            self.returns[steps] = lambda_returns(data.reward[steps], values, terminated, gamma, lam)

    def columns(self, rows: np.ndarray) -> np.ndarray:
        return super().columns(rows) if self.outputs > 1 else np.zeros_like(rows)

    def targets(self, rows: np.ndarray) -> np.ndarray:
        return self.returns[rows]

    def scorings(self, rows: np.ndarray) -> np.ndarray:
        return Objective.scorings(self, rows)


class RandomLabels(Objective):
    """Cross-entropy to a class drawn from a hash of the state, so equal states agree."""

    regression = False

    def __init__(self, data: Transitions, settings: Learning, seed: int) -> None:
        super().__init__(data, settings, seed)
        salt = subseed(seed, "labels").to_bytes(4)
        frames = [hashlib.sha256(frame).digest() for frame in data.frames.store.cpu().numpy()]
        states = (hashlib.sha256(b"".join([salt, *(frames[i] for i in s)])) for s in data.stacks)
        self.labels = np.array([int.from_bytes(s.digest()) % settings.classes for s in states])

    @property
    def outputs(self) -> int:
        return self.settings.classes

    def columns(self, rows: np.ndarray) -> np.ndarray:
        return self.labels[rows]

    def targets(self, rows: np.ndarray) -> np.ndarray:
        return np.zeros(len(rows))

    def scorings(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self.targets(rows), *np.full((2, len(rows)), np.nan)])

    def loss(self, outputs: Tensor, columns: Tensor, targets: Tensor) -> Tensor:
        return -chosen(F.log_softmax(outputs, dim=1), columns)


OBJECTIVES: dict[str, type[Objective]] = {
    "mc": MonteCarlo,
    "reg": Regression,
    "td_star": TDStar,
    "q_learning": QLearning,
    "sarsa": Sarsa,
    "td_lambda": TDLambda,
    "random_labels": RandomLabels,
}
