"""The four optimisers, each one fused pass over the weights.

Their state exists from the start, so that a checkpoint or a reset can fill it in place.
"""

from collections.abc import Iterable

import torch
from torch import Tensor
from torch.optim import SGD, Adam, Optimizer

from tdlens.learning.settings import Learning

_LONG_AGO = 2.0**24
"""A step count at which Adam's bias corrections are exactly 1, and which float32 cannot raise."""


class FusedAdam(Adam):
    first_step = 0.0

    def __init__(
        self,
        weights: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float],
        eps: float,
        l2: float,
    ) -> None:
        weights = list(weights)
        super().__init__(weights, lr, betas, eps, l2, fused=True, capturable=weights[0].is_cuda)
        for weight in weights:
            self.state[weight] = {
                "step": torch.tensor(self.first_step, device=weight.device),
                "exp_avg": torch.zeros_like(weight),
                "exp_avg_sq": torch.zeros_like(weight),
            }


class FusedRMSProp(FusedAdam):
    """Uncentred RMSProp is Adam without momentum or bias correction, and Adam has a fused step."""

    first_step = _LONG_AGO


def build_optimizer(weights: Iterable[Tensor], settings: Learning) -> Optimizer:
    """The optimiser that `settings` names, with coupled L2."""
    lr, eps, l2 = settings.lr, settings.optimizer_eps, settings.weight_decay
    if settings.optimizer == "adam":
        return FusedAdam(weights, lr, (settings.adam_beta1, settings.adam_beta2), eps, l2)
    if settings.optimizer == "rmsprop":
        return FusedRMSProp(weights, lr, (0.0, settings.rmsprop_decay), eps, l2)
    momentum = settings.momentum if settings.optimizer == "momentum" else 0.0
    optimizer = SGD(weights, lr, momentum, weight_decay=l2, fused=True)
    for weight in optimizer.param_groups[0]["params"] if momentum else ():
        optimizer.state[weight] = {"momentum_buffer": torch.zeros_like(weight)}
    return optimizer


def reset_optimizer(optimizer: Optimizer) -> None:
    """Forget all history."""
    for slots in optimizer.state.values():
        for name, value in slots.items():
            value.fill_(getattr(optimizer, "first_step", 0) if name == "step" else 0)


def step_sizes(optimizer: Optimizer) -> list[Tensor]:
    """For each weight, lr/(√v̂ + ε) with v̂ bias-corrected; lr alone where there is no v̂."""
    sizes = []
    for group in optimizer.param_groups:
        for weight in group["params"]:
            slots = optimizer.state.get(weight, {})
            if "exp_avg_sq" in slots:
                moment = slots["exp_avg_sq"] / (1 - group["betas"][1] ** float(slots["step"]))
                sizes.append(group["lr"] / (moment.sqrt() + group["eps"]))
            else:
                sizes.append(torch.full_like(weight, group["lr"]))
    return sizes
