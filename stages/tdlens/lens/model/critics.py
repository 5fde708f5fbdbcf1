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
        if self._call is owner and getattr(owner.forward, "__func__", None) is nn.Module.forward:
            raise UserError(
                f"`{name}` is a {type(owner).__name__}, which has no `forward`. Pass the method or "
                "the submodule that gives the values."
            )
        self.module = owner
        self.shape: tuple[int, ...] = ()
        """Of one critic's outputs for a state, as the model last gave them."""
        self._batch_axis: int | None = None
        self.restless = False
        """Whether a forward pass changes the module, even in evaluation mode."""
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
        arguments = inputs if paired else (inputs,)
        answer, count = self._call(*arguments), len(arguments[0])
        if isinstance(answer, list | tuple):
            parts = [part for part in answer if part is not None]  # Such as no recurrent state.
        else:
            parts = self._split(answer, arguments) if isinstance(answer, Tensor) else [answer]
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
        if parts[0].requires_grad and not torch.is_grad_enabled():
            parts = [part.detach() for part in parts]  # TorchScript may ignore `no_grad`.
        self.shape = tuple(parts[0].shape[1:])
        return [part.reshape(count, -1) for part in parts]

    def _split(self, answer: Tensor, arguments: tuple[Tensor, ...]) -> list[Tensor]:
        """An ensemble, as [critics, n, …] or [n, critics, …]."""
        if self._batch_axis is None:
            # One call cannot tell, since there may be as many critics as states.
            more = self._call(*(torch.cat([argument, argument]) for argument in arguments))
            self._batch_axis = int(answer.dim() > 1 and more.shape[0] == answer.shape[0])
        per_critic = 1 + self._distributional + (len(arguments) == 1)
        if self._batch_axis:
            parts = list(answer.unbind(0))
        elif answer.dim() > per_critic:
            parts = list(answer.unbind(1))
        else:
            parts = [answer]
        self.joint = len(parts) > 1
        return parts
