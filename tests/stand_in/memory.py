"""Which memory counts as the GPU's. Every tensor is really on the CPU, so its values are real."""

import weakref
from typing import NamedTuple

import torch
from torch import Tensor
from torch._C import _functorch

_ON_DEVICE = weakref.WeakSet()


def storage_of(tensor):
    while _functorch.is_functorch_wrapped_tensor(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return (tensor._values() if tensor.is_sparse else tensor).untyped_storage()


def on_device(tensor):
    return storage_of(tensor) in _ON_DEVICE


def put_on_device(tensor):
    _ON_DEVICE.add(storage_of(tensor))


def tensors_in(*values):
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, list | tuple):
            found += tensors_in(*value)
        elif isinstance(value, dict):
            found += tensors_in(*value.values())
    return found


class Address(NamedTuple):
    """Where a tensor lay. Like a pointer, it neither follows the tensor nor keeps it alive."""

    storage: weakref.ref
    dtype: torch.dtype
    layout: tuple

    @classmethod
    def of(cls, tensor):
        layout = tensor.storage_offset(), tensor.shape, tensor.stride()
        return cls(weakref.ref(storage_of(tensor)), tensor.dtype, layout)

    def tensor(self):
        if (storage := self.storage()) is None:
            raise RuntimeError("CUDA error: a graph uses memory that was freed after its capture")
        return torch.empty(0, dtype=self.dtype).set_(storage, *self.layout)
