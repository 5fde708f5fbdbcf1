"""An example of parameter groups: Muon (Jordan et al., 2024). Name it as `plugins.muon:muon`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def muon(
    weights: list[Tensor], names: list[str], lr: float, weight_decay: float, layer: str = "hidden"
) -> list[torch.optim.Optimizer]:
    """Muon for the weight matrices whose names start with `layer`, and AdamW for the rest."""
    matrices, rest = [], []
    for name, weight in zip(names, weights, strict=True):
        if name.startswith(layer) and weight.dim() > 1:
            matrices.append(weight)
        else:
            rest.append(weight)
    if not matrices:
        raise ValueError(f"no matrix's name starts with `{layer}`. The weights are {names}.")
    adamw = torch.optim.AdamW(rest, lr, weight_decay=weight_decay, fused=True)
    return [Muon(matrices, lr, weight_decay), adamw]


def orthogonalised(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values close to 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    x = matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, -4.7750 * gram + 2.0315 * gram @ gram, x, beta=3.4445)
    return x


class Muon(torch.optim.Optimizer):
    """`torch.optim.Muon` with steps as large as AdamW's, so that both take the same rate.

    It computes in float32: torch's bfloat16 is slow on most CPUs. It has no `step_size`, since
    its step is no multiple of the gradient, so its runs have no `single` gain.
    """

    def __init__(self, weights: list[Tensor], lr: float, weight_decay: float) -> None:
        super().__init__(weights, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.95})

    @torch.no_grad()
    def step(self, closure: Callable[[], float] | None = None) -> Any:
        for group in self.param_groups:
            lr, momentum = group["lr"], group["momentum"]
            for weight in group["params"]:
                mean = self.state[weight].setdefault("mean", torch.zeros_like(weight))
                mean.lerp_(weight.grad, 1 - momentum)
                step = orthogonalised(weight.grad.lerp(mean, momentum).flatten(1))
                weight.mul_(1 - lr * group["weight_decay"])
                weight.sub_(step.reshape(weight.shape), alpha=0.2 * lr * max(step.shape) ** 0.5)
