"""Everything that a model's outputs may depend on, and how to stand other values in for it."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn


class Slot(NamedTuple):
    """A layer's weight, its buffer, or an attribute that is a tensor, an array or a float."""

    layer: nn.Module
    group: str
    name: str

    def holder(self) -> Any:
        return getattr(self.layer, self.group)


Contents = dict[Slot, Any]


def contents(layers: Iterable[nn.Module]) -> Contents:
    return {
        Slot(layer, group, name): value
        for layer in layers
        for group in ("_parameters", "_buffers", "__dict__")
        for name, value in getattr(layer, group).items()
        if isinstance(value, Tensor | np.ndarray | float)
    }


def cloned(values: Mapping[Slot, Any]) -> Contents:
    """A weight that two layers share stays shared."""
    distinct = {id(value): value for value in values.values()}
    clones = {key: _clone(value) for key, value in distinct.items()}
    return {slot: clones[id(value)] for slot, value in values.items()}


def _clone(value: Any) -> Any:
    if isinstance(value, nn.Parameter):
        return nn.Parameter(value.detach().clone(), value.requires_grad)
    if isinstance(value, Tensor):
        return value.detach().clone()
    return value.copy() if isinstance(value, np.ndarray) else value


def changed(earlier: Mapping[Slot, Any]) -> Contents:
    """The earlier values of the slots that now hold something else."""
    return {slot: old for slot, old in earlier.items() if not _same(old, slot.holder()[slot.name])}


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, Tensor):
        return isinstance(new, Tensor) and old.device == new.device and torch.equal(old, new)
    return np.array_equal(old, new)


@contextmanager
def swapped(values: Mapping[Slot, Any]) -> Iterator[None]:
    """The model's own tensors are put aside, never written to."""
    own = [(slot.holder(), slot.name, slot.holder()[slot.name]) for slot in values]
    try:
        for (holder, name, _), value in zip(own, values.values(), strict=True):
            holder[name] = value
        yield
    finally:
        for holder, name, value in own:
            holder[name] = value
