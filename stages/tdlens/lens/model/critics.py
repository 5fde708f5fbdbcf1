"""Calling a user's value functions: one or several, of states or of states and actions."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tdlens.errors import UserError

Critic = nn.Module | Callable[..., Any]
"""A module, or a method of one."""


def listed(models: Critic | Sequence[Critic]) -> list[Critic]:
    return list(models) if isinstance(models, list | tuple | nn.ModuleList) else [models]  # type: ignore[list-item]


def _unwrapped(model: Any) -> Any:
    while isinstance(model, nn.Module):
        if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
            model = model.module
        elif "_orig_mod" in model._modules:
            model = model._modules["_orig_mod"]
        else:
            break
    return model


class Critics:
    """One module, which may give several critics' outputs: as a tuple, or in one tensor."""

    def __init__(self, model: Critic, name: str, distributional: bool) -> None:
        self._call, self._name, self._distributional = _unwrapped(model), name, distributional
        owner = getattr(self._call, "__self__", self._call)
        if not isinstance(owner, nn.Module):
            raise UserError(
                f"`{name}` must be a `torch.nn.Module`, a method of one, or a list of these; not "
                f"a {type(model).__name__}."
            )
        if any(map(nn.parameter.is_lazy, owner.parameters())):
            raise UserError(f"`{name}` has lazy layers. Run it once before you probe it.")
        self.module = owner
        self.joint = False
        """Whether several critics' outputs have come in one tensor."""

    @property
    def takes_actions(self) -> bool:
        function = self._call.forward if self._call is self.module else self._call
        if isinstance(function, torch.ScriptMethod):
            return len(function.schema.arguments) == 3
        given = inspect.signature(function).parameters.values()
        return sum(p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD for p in given) == 2

    def __call__(self, inputs: Any) -> list[Tensor]:
        """Each critic's outputs, as [n, outputs]."""
        paired = isinstance(inputs, tuple)
        answer = self._call(*inputs) if paired else self._call(inputs)
        count = len(inputs[0] if paired else inputs)
        parts = list(answer) if isinstance(answer, list | tuple) else [answer]
        if paired and isinstance(answer, Tensor) and not self._distributional:
            parts = self._split(answer, count)
        most = 3 if self._distributional else 2
        for part in parts:
            fits = isinstance(part, Tensor) and part.dim() <= most and part.shape[:1] == (count,)
            if not fits or part.shape != parts[0].shape:
                gave = (list(p.shape) if isinstance(p, Tensor) else type(p).__name__ for p in parts)
                raise UserError(
                    f"`{self._name}` must map {count} states to values [{count}, actions] or "
                    f"[{count}], but gave {', '.join(map(str, gave))}. Pass the method or the "
                    "submodule that gives them. For a distribution, give `atoms` or `quantiles`."
                )
        return [part.reshape(count, -1) for part in parts]

    def _split(self, answer: Tensor, count: int) -> list[Tensor]:
        """An ensemble of Q(s, a), as [critics, n, 1] or [n, critics]."""
        if answer.dim() == 3 and answer.shape[1:] == (count, 1):
            parts = list(answer.unbind(0))
        else:
            parts = list(answer.unbind(1)) if answer.dim() == 2 else [answer]
        self.joint = len(parts) > 1
        return parts
