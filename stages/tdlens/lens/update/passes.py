"""The loop's own forward passes, where it makes them inside a checked block.

They show what the model was given. They also hold the features under the loop's own dropout and
batch statistics, which no second pass could repeat.
"""

import weakref
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_pre_hook
from torch.utils.hooks import RemovableHandle

from tdlens.lens.model.learner import LoopLearner
from tdlens.lens.update.samples import MOST


def _hook(
    layer: nn.Module | None, use: Callable[[Tensor], Tensor | None], lasting: bool = False
) -> list[RemovableHandle]:
    """`use` gets the layer's first input, and may give another.

    A `lasting` hook is not stored in the layer, which the loop may pickle or copy meanwhile.
    """

    def hook(called: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
        if torch.compiler.is_compiling() or called is not layer or not torch.is_grad_enabled():
            return None
        if arguments and isinstance(first := arguments[0], Tensor) and first.dim():
            return None if (other := use(first)) is None else (other, *arguments[1:])
        return None

    if layer is None or isinstance(layer, torch.jit.ScriptModule):
        return []
    if lasting:
        return [register_module_forward_pre_hook(hook)]  # type: ignore[arg-type]
    return [layer.register_forward_pre_hook(hook)]


def _alike(first: Tensor, second: Tensor) -> bool:
    if first.shape != second.shape:
        return False
    return torch.allclose(first.float(), second.float(), rtol=1e-2, atol=1e-6, equal_nan=True)


class _Pass(NamedTuple):
    inputs: Tensor
    features: dict[nn.Module, Tensor]
    """What each layer with a matrix was given."""


class LoopPasses:
    """Those since the last check, over however many blocks the gradient accumulates."""

    def __init__(self, learner: LoopLearner) -> None:
        self._learner, self._passes = learner, deque[_Pass](maxlen=MOST)
        self._hooks: list[RemovableHandle] = []

    def _hooked(
        self,
        entered: Callable[[Tensor], None],
        reached: Callable[[nn.Module, Tensor], Tensor | None],
    ) -> list[RemovableHandle]:
        hooks = _hook(self._learner.network.layout.entry, entered)
        for layer in self._learner.network.layout.with_matrices:
            hooks += _hook(layer, partial(reached, layer))
        return hooks

    def record(self) -> None:
        def entered(inputs: Tensor) -> None:
            self._passes.append(_Pass(inputs.detach(), {}))

        def reached(layer: nn.Module, features: Tensor) -> None:
            if self._passes:
                self._passes[-1].features.setdefault(layer, features.detach())

        self._hooks += self._hooked(entered, reached)

    def record_between_blocks(self) -> None:
        """Only the inputs. The hook does not keep the Lens alive, and goes with it."""
        passes, entry = self._passes, self._learner.network.layout.entry
        for hook in _hook(entry, lambda x: passes.append(_Pass(x.detach(), {})), lasting=True):
            self._hooks.append(hook)
            weakref.finalize(self, hook.remove)

    def stop(self) -> None:
        while self._hooks:
            self._hooks.pop().remove()

    def forget(self) -> None:
        self._passes.clear()

    def _covering(self, inputs: Tensor) -> list[tuple[_Pass, int]]:
        """The passes that these inputs went through in turn, with how many went through each."""
        found, rest = [], inputs
        for one in self._passes:
            if (count := min(len(rest), len(one.inputs))) and _alike(
                one.inputs[:count], rest[:count]
            ):
                found.append((one, count))
                rest = rest[count:]
        return [] if len(rest) else found

    @contextmanager
    def replayed(self) -> Iterator[None]:
        """A pass on states that the loop has run gets the features that the loop got."""
        found: list[tuple[_Pass, int]] = []
        done: set[nn.Module] = set()

        def entered(inputs: Tensor) -> None:
            found[:] = self._covering(inputs)
            done.clear()

        def reached(layer: nn.Module, features: Tensor) -> Tensor | None:
            if layer in done or not found or any(layer not in one.features for one, _ in found):
                return None
            done.add(layer)
            theirs = torch.cat([one.features[layer][:count] for one, count in found])
            if theirs.shape != features.shape or not features.is_floating_point():
                return None
            return features + (theirs.to(features) - features).detach()

        with ExitStack() as stack:
            for hook in self._hooked(entered, reached):
                stack.enter_context(hook)
            yield

    def lack(self, rows: np.ndarray) -> bool | None:
        """Whether the loop gave the model other inputs than these rows'. None if it was unseen."""
        learner, ours = self._learner, list[Tensor]()
        with ExitStack() as stack:
            stack.enter_context(learner.as_in_loop(None))
            for hook in _hook(learner.network.layout.entry, ours.append):
                stack.enter_context(hook)
            learner.network(learner.data.inputs(rows))
        if not self._passes or not ours:
            return None
        theirs = [state for one in self._passes for state in one.inputs]
        return not all(any(_alike(state, one) for one in theirs) for state in ours[0][:4])
