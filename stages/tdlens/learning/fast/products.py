"""Dense layers through oneDNN.

PyTorch sends matrix products to MKL, which leaves AMD's widest vector units idle. oneDNN, which
already runs its convolutions, is twice as fast there, and it fuses the activation. On
Intel's processors, and on AMD's without AVX-512, MKL makes the faster update.
"""

from typing import Any

import cv2
import torch
import torch.nn.functional as F
from torch import Tensor

_AVAILABLE = torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")
_INTEL = "Intel" in torch.cpu.get_capabilities().get("cpu_name", "")
_NARROW = torch.backends.cpu.get_cpu_capability() == "AVX2"
_LEAST = 2_000_000
"""Multiplications below which oneDNN's overhead outweighs its speed."""


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, leak: float = 1) -> Tensor:
    """`dense`, without a gradient."""
    if not _pays(x, weight):
        return plain_dense(x, weight, bias, leak)
    activation = ("none", []) if leak == 1 else ("leaky_relu", [leak])
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, *activation, "")


def dense(x: Tensor, weight: Tensor, bias: Tensor, leak: float = 1) -> Tensor:
    """The leaky ReLU of x·Wᵀ + b, for x [n, inputs]. A `leak` of 1 is no activation."""
    if not torch.is_grad_enabled():
        return product(x, weight, bias, leak)
    if _pays(x, weight) and not torch._C._are_functorch_transforms_active():
        return _Dense.apply(x, weight, bias, leak)
    return plain_dense(x, weight, bias, leak)


def plain_dense(x: Tensor, weight: Tensor, bias: Tensor | None, leak: float) -> Tensor:
    y = F.linear(x, weight, bias)
    return y if leak == 1 else F.leaky_relu_(y, leak)


def _pays(x: Tensor, weight: Tensor) -> bool:
    large = len(x) > 1 and len(x) * weight.numel() >= _LEAST
    faster = _AVAILABLE and not (_INTEL or _NARROW)
    return large and faster and x.is_cpu and x.dtype == torch.float32


class _Dense(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, leak: float) -> Tensor:
        y = product(x, weight, bias, leak)
        context.save_for_backward(x, weight, y)
        context.leak = leak
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, outer: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = context.saved_tensors
        if context.leak != 1:
            outer = torch.ops.aten.leaky_relu_backward(outer, y, context.leak, True)
        by_input = product(outer, weight.T) if context.needs_input_grad[0] else None
        # oneDNN needs its left factor contiguous, and OpenCV transposes far faster than PyTorch.
        turned = torch.from_numpy(cv2.transpose(outer.detach().contiguous().numpy()))
        return by_input, product(turned, x.T), outer.sum(dim=0), None
