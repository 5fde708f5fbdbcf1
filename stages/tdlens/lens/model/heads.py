"""What a model's outputs mean: values, or distributions over them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from tdlens.errors import UserError
from tdlens.expert.projection import project
from tdlens.lens.data.episodes import Array, on_host

_PAIRS_AT_ONCE = 2**22


class Head:
    """One number for each action. A subclass has a distribution for each, along a last axis."""

    shape: tuple[int, ...] = ()
    actions_last = False
    """Whether the model gives a distribution as [n, atoms, actions]."""

    def by_action(self, outputs: Tensor) -> Tensor:
        """[n, outputs] as [n, actions, …]."""
        if self.actions_last:
            return outputs.reshape(len(outputs), *self.shape, -1).transpose(1, 2)
        return outputs.reshape(len(outputs), -1, *self.shape)

    def estimate(self, raw: Tensor) -> Tensor:
        """Outputs in the form that targets have."""
        return raw

    def mean(self, estimate: Tensor) -> Tensor:
        return estimate

    def target(self, rewards: Tensor, discounts: Tensor, later: Tensor) -> Tensor:
        """r + γ·Z for each estimate Z of `later`."""
        return rewards + discounts * later

    def certain(self, values: Tensor) -> Tensor:
        """The targets that stand for these known returns."""
        return values

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        return (raw - targets).square()


@dataclass
class Categorical(Head):
    """Probabilities of evenly spaced atoms, under the cross-entropy (Bellemare et al., 2017)."""

    atoms: Tensor
    normalised: bool = False
    """Whether the model gives the probabilities themselves, and not their logits."""
    clamped: bool = False
    """Whether the loss keeps them within 1e-5 of 0 and 1, as CleanRL's does."""

    def __post_init__(self) -> None:
        self.shape = (len(self.atoms),)

    def estimate(self, raw: Tensor) -> Tensor:
        return raw if self.normalised else raw.softmax(dim=-1)

    def mean(self, estimate: Tensor) -> Tensor:
        return estimate @ self.atoms.to(estimate)

    def target(self, rewards: Tensor, discounts: Tensor, later: Tensor) -> Tensor:
        return project(later, rewards, discounts, self.atoms.to(later))

    def certain(self, values: Tensor) -> Tensor:
        anything = values.new_full((len(values), *self.shape), 1 / len(self.atoms))
        return self.target(values, torch.zeros_like(values), anything)

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        if self.clamped:
            return -(targets * self.estimate(raw).clamp(1e-5, 1 - 1e-5).log()).sum(dim=-1)
        logs = raw.clamp(min=1e-30).log() if self.normalised else raw.log_softmax(dim=-1)
        return -(targets * logs).sum(dim=-1)


@dataclass
class Quantiles(Head):
    """Under the quantile Huber loss with κ = 1, summed over quantiles (Dabney et al., 2018)."""

    count: int

    def __post_init__(self) -> None:
        self.shape = (self.count,)

    def mean(self, estimate: Tensor) -> Tensor:
        return estimate.mean(dim=-1)

    def target(self, rewards: Tensor, discounts: Tensor, later: Tensor) -> Tensor:
        return rewards[:, None] + discounts[:, None] * later

    def certain(self, values: Tensor) -> Tensor:
        return values[:, None].repeat(1, self.count)

    def loss(self, raw: Tensor, targets: Tensor) -> Tensor:
        levels = ((torch.arange(self.count).to(raw) + 0.5) / self.count)[:, None]
        size, losses = max(1, _PAIRS_AT_ONCE // self.count**2), []
        for quantiles, samples in zip(raw.split(size), targets.split(size), strict=True):
            errors = samples[:, None, :] - quantiles[:, :, None]
            huber = torch.where(errors.abs() < 1, errors.square() / 2, errors.abs() - 0.5)
            weighted = torch.where(errors < 0, 1 - levels, levels) * huber
            losses.append(weighted.mean(dim=2).sum(dim=1))
        return torch.cat(losses)


def head_for(atoms: Array | None, quantiles: int) -> Head:
    if atoms is None:
        return Quantiles(quantiles) if quantiles else Head()
    if quantiles:
        raise UserError("Give `atoms` or `quantiles`, not both.")
    support = on_host(atoms).astype(np.float64)
    gaps = np.diff(support) if support.ndim == 1 else np.zeros(0)
    if not len(gaps) or gaps.min() <= 0 or np.ptp(gaps) > 1e-3 * gaps.max():
        raise UserError(
            "`atoms` must be the evenly spaced, rising values that the head gives probabilities "
            "for, such as `torch.linspace(-10, 10, 51)`."
        )
    return Categorical(torch.linspace(support[0], support[-1], len(support), dtype=torch.float64))
