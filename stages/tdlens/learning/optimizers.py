"""The four optimisers, each one fused pass over the weights; and users' own.

The built-in ones call PyTorch's kernels directly. `torch.optim` would add a twentieth to an update
of the small network, and seconds to each stage's start, since it imports the compiler.
"""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.learning.settings import Learning

_LONG_AGO = 2.0**24
"""A step count at which Adam's bias corrections are exactly 1, and which float32 cannot raise."""


class Optimizer(ABC):
    def __init__(self, weights: Iterable[Tensor]) -> None:
        self.weights = [weight for weight in weights if weight.requires_grad]

    @abstractmethod
    def step(self, loss: Tensor) -> None:
        """Differentiate the loss, and move the weights."""

    @abstractmethod
    def reset(self) -> None:
        """Forget all history."""

    @abstractmethod
    def step_sizes(self) -> list[Tensor] | None:
        """For each weight, lr/(√v̂ + ε), or lr where there is no v̂. None if that is unknown."""

    def _zeros(self) -> tuple[Tensor, ...]:
        return tuple(torch.zeros_like(weight) for weight in self.weights)

    def _gradients(self, loss: Tensor) -> list[Tensor]:
        gradients = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        # A fused kernel walks all its tensors in the order of memory.
        return [
            g if g.stride() == w.stride() else torch.empty_like(w).copy_(g)
            for g, w in zip(gradients, self.weights, strict=True)
        ]


class Adam(Optimizer):
    """With coupled L2. Gradients longer than `max_norm` are scaled down to it."""

    saved = ("count", "means", "squares")
    first_count = 0.0

    def __init__(
        self,
        weights: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float],
        eps: float,
        l2: float = 0.0,
        max_norm: float | None = None,
    ) -> None:
        super().__init__(weights)
        self.lr, self.betas, self.eps, self.l2, self.max_norm = lr, betas, eps, l2, max_norm
        self.count = torch.tensor(self.first_count, device=self.weights[0].device)
        self.means, self.squares = self._zeros(), self._zeros()

    def step(self, loss: Tensor) -> None:
        gradients, divisor = self._gradients(loss), None
        if self.max_norm:
            norm = torch.stack([g.view(-1) @ g.view(-1) for g in gradients]).sum().sqrt()
            divisor = (norm / self.max_norm).clamp(min=1)
        self.count += 1
        with torch.no_grad():
            torch._fused_adam_(
                *(self.weights, gradients, self.means, self.squares, []),
                [self.count] * len(gradients),
                lr=self.lr,
                beta1=self.betas[0],
                beta2=self.betas[1],
                weight_decay=self.l2,
                eps=self.eps,
                amsgrad=False,
                maximize=False,
                grad_scale=divisor,
            )

    def reset(self) -> None:
        self.count.fill_(self.first_count)
        for moment in self.means + self.squares:
            moment.zero_()

    def step_sizes(self) -> list[Tensor]:
        correction = 1 - self.betas[1] ** float(self.count)
        return [self.lr / ((square / correction).sqrt() + self.eps) for square in self.squares]


class RMSProp(Adam):
    """Uncentred RMSProp is Adam without momentum or bias correction, and Adam has a fused step."""

    first_count = _LONG_AGO


class SGD(Optimizer):
    saved = ("velocities",)

    def __init__(self, weights: Iterable[Tensor], lr: float, momentum: float, l2: float) -> None:
        super().__init__(weights)
        self.lr, self.momentum, self.l2 = lr, momentum, l2
        self.velocities = self._zeros() if momentum else ()

    def step(self, loss: Tensor) -> None:
        gradients = self._gradients(loss)
        with torch.no_grad():
            torch._fused_sgd_(
                *(self.weights, gradients, self.velocities),
                weight_decay=self.l2,
                momentum=self.momentum,
                lr=self.lr,
                dampening=0.0,
                nesterov=False,
                maximize=False,
                is_first_step=False,
            )

    def reset(self) -> None:
        for velocity in self.velocities:
            velocity.zero_()

    def step_sizes(self) -> list[Tensor]:
        return [torch.full_like(weight, self.lr) for weight in self.weights]


class OwnOptimizer(Optimizer):
    """Any `torch.optim.Optimizer`, which `make` builds from the weights."""

    saved = ("inner",)

    def __init__(self, weights: Iterable[Tensor], make: Callable[[list[Tensor]], Any]) -> None:
        super().__init__(weights)
        self._make = make
        self.reset()

    def step(self, loss: Tensor) -> None:
        loss.backward()
        self.inner.step()
        self.inner.zero_grad()

    def reset(self) -> None:
        self.inner = self._make(self.weights)
        if not isinstance(self.inner, torch.optim.Optimizer):
            kind = type(self.inner).__name__
            raise UserError(f"The optimiser must be a `torch.optim.Optimizer`, not a {kind}.")

    def step_sizes(self) -> list[Tensor] | None:
        groups = {weight: group for group in self.inner.param_groups for weight in group["params"]}
        sizes = []
        for weight in self.weights:
            size = self._step_size(weight, groups[weight]) if weight in groups else 0.0
            if size is None:
                return None
            sizes.append(torch.zeros_like(weight) + size)
        return sizes

    def _step_size(self, weight: Tensor, group: dict[str, Any]) -> Tensor | float | None:
        # Exact types only: a subclass may scale its steps in any way.
        kind, state = type(self.inner), self.inner.state.get(weight)
        if hasattr(self.inner, "step_size"):
            return self.inner.step_size(weight, group)
        if kind is torch.optim.SGD:
            return group["lr"]
        if kind in (torch.optim.Adam, torch.optim.AdamW):
            if not state:
                return 0.0
            square = state["max_exp_avg_sq" if group["amsgrad"] else "exp_avg_sq"]
            square = square / (1 - group["betas"][1] ** float(state["step"]))
        elif kind is torch.optim.RMSprop:
            if not state:
                return 0.0
            square = state["square_avg"] - (state["grad_avg"] ** 2 if group["centered"] else 0)
        else:
            return None
        return group["lr"] / (square.sqrt() + group["eps"])


def build_optimizer(weights: Iterable[Tensor], settings: Learning) -> Optimizer:
    """The optimiser that `settings` names, with coupled L2."""
    name, lr, eps, l2 = (
        settings.optimizer,
        settings.lr,
        settings.optimizer_eps,
        settings.weight_decay,
    )
    if name == "adam":
        return Adam(weights, lr, (settings.adam_beta1, settings.adam_beta2), eps, l2)
    if name == "rmsprop":
        return RMSProp(weights, lr, (0.0, settings.rmsprop_decay), eps, l2)
    if not plugins.is_plugin(name):
        return SGD(weights, lr, settings.momentum if name == "momentum" else 0.0, l2)
    make = plugins.load(name)
    if twice := {"lr", "weight_decay"} & make.keywords.keys():
        raise UserError(f"`{name}`: set `{min(twice)}` as a key of the block, not as an argument.")
    accepted = inspect.signature(make).parameters.values()
    if any(p.name == "weight_decay" or p.kind is p.VAR_KEYWORD for p in accepted):
        make = partial(make, weight_decay=l2)
    elif l2:
        raise UserError(f"`{name}` takes no `weight_decay`. Set `weight_decay: 0` in its block.")
    return OwnOptimizer(weights, partial(make, lr=lr))
