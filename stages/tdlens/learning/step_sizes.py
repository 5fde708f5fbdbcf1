"""What a `torch.optim` optimiser multiplies each gradient by, which `single` must know."""

from typing import Any

import torch
from torch import Tensor, optim


def step_sizes(optimizer: optim.Optimizer, weights: list[Tensor]) -> list[Tensor] | None:
    groups = {weight: group for group in optimizer.param_groups for weight in group["params"]}
    sizes = []
    for weight in weights:
        size = _step_size(optimizer, weight, groups[weight]) if weight in groups else 0.0
        if size is None:
            return None
        sizes.append(torch.zeros_like(weight) + size)
    return sizes


def _step_size(optimizer: Any, weight: Tensor, group: dict[str, Any]) -> Tensor | float | None:
    # Exact types only: a subclass may scale its steps in any way.
    kind, state = type(optimizer), optimizer.state.get(weight)
    if hasattr(optimizer, "step_size"):
        return optimizer.step_size(weight, group)
    if kind is optim.SGD:
        return group["lr"]
    if kind not in (optim.Adam, optim.AdamW, optim.RMSprop):
        return None
    if not state:
        return 0.0
    if kind is optim.RMSprop:
        square = state["square_avg"] - (state["grad_avg"] ** 2 if group["centered"] else 0)
    else:
        square = state["max_exp_avg_sq" if group["amsgrad"] else "exp_avg_sq"]
        square = square / (1 - group["betas"][1] ** float(state["step"]))
    return group["lr"] / (square.sqrt() + group["eps"])
