"""Keeping a GPU busy: uploads that do not wait, and a step replayed as one CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

Step = Callable[..., tuple[Tensor, ...]]
_EAGER_CALLS = 3
"""cuDNN and cuBLAS set themselves up on first use, which a graph cannot record."""


def upload(array: np.ndarray, device: torch.device) -> Tensor:
    """On the CPU this shares the array's memory."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def chosen(outputs: Tensor, columns: Tensor) -> Tensor:
    """Entry `columns[i]` of each row i of [n, k, …]."""
    if outputs.is_cuda:
        return masked_choice(outputs, columns)
    if outputs.dim() == 2:
        return outputs.gather(1, columns.view(-1, 1)).view(-1)
    return outputs.take_along_dim(columns.view(-1, *[1] * (outputs.dim() - 1)), dim=1)[:, 0]


def placed(values: Tensor, columns: Tensor, like: Tensor) -> Tensor:
    """Zeros [n, k], with `values[i]` as entry `columns[i]` of each row i."""
    if not like.is_cuda:
        return torch.zeros_like(like).scatter_(1, columns.view(-1, 1), values.view(-1, 1))
    mask = columns[:, None] == torch.arange(like.shape[1], device=like.device)
    return torch.where(mask, values[:, None], 0)


def masked_choice(outputs: Tensor, columns: Tensor) -> Tensor:
    """`chosen` without a scatter in its gradient, which a GPU could only repeat by sorting."""
    mask = columns[:, None] == torch.arange(outputs.shape[1], device=outputs.device)
    return torch.where(mask.view(*mask.shape, *[1] * (outputs.dim() - 2)), outputs, 0).sum(dim=1)


def captured(step: Step, device: torch.device) -> Step:
    """`step` itself on the CPU. Its tensors must keep their shapes, and it must not read any."""
    return _Graph(step) if device.type == "cuda" else step


class _Graph:
    def __init__(self, step: Step) -> None:
        self.step, self.calls = step, 0
        self.graph, self.stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()

    def __call__(self, *arguments: Tensor) -> tuple[Tensor, ...]:
        self.calls += 1
        if self.calls <= _EAGER_CALLS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self.stream):
                results = self.step(*arguments)
            torch.cuda.synchronize()
            return results
        if self.calls == _EAGER_CALLS + 1:
            self.arguments = [argument.clone() for argument in arguments]
            with torch.cuda.graph(self.graph, stream=self.stream):
                self.results = self.step(*self.arguments)
        for slot, argument in zip(self.arguments, arguments, strict=True):
            slot.copy_(argument)
        self.graph.replay()
        # The next replay writes to the same memory, and a probe may keep what it is handed.
        return tuple(result.clone() for result in self.results)


@contextmanager
def without_cudnn() -> Iterator[None]:
    """cuDNN cannot differentiate a recurrent layer that ran in evaluation mode, but torch can."""
    was, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = was


@contextmanager
def tensor_float() -> Iterator[None]:
    """Let a GPU round the factors of its products to 10 bits."""
    flags: tuple[Any, ...] = (torch.backends.cudnn, torch.backends.cuda.matmul)
    before = [flag.allow_tf32 for flag in flags]
    try:
        for flag in flags:
            flag.allow_tf32 = True
        yield
    finally:
        for flag, was in zip(flags, before, strict=True):
            flag.allow_tf32 = was
