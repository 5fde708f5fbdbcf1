"""Everything that a model's outputs may depend on, and how to stand other values in for it."""

import random
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

_GENERATORS = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
_NUMBERS = (Tensor, np.ndarray, float)
STATE = (*_NUMBERS, np.generic, int, *_GENERATORS)
"""The types of value that a slot holds."""


class Slot(NamedTuple):
    """Where a value is kept: among a layer's weights, its buffers or its attributes, say."""

    layer: Any
    group: str
    name: Any

    def holder(self) -> Any:
        return getattr(self.layer, self.group)

    def value(self) -> Any:
        """None if it is empty."""
        return _held(self.holder(), self.name)


def _held(holder: Any, name: Any) -> Any:
    """TorchScript's holders have no `get`."""
    try:
        return holder[name]
    except LookupError:
        return None


Contents = dict[Slot, Any]


def contents(layers: Iterable[nn.Module]) -> Contents:
    found = {}
    for layer in layers:
        # The whole numbers of torch's own layers are sizes, which never change.
        kinds = _NUMBERS if type(layer).__module__.startswith("torch.") else STATE
        for group in ("_parameters", "_buffers", "__dict__"):
            for name, value in getattr(layer, group).items():
                if isinstance(value, kinds) and name != "training":
                    found[Slot(layer, group, name)] = value
    return found


def without_weights(values: Mapping[Slot, Any]) -> Contents:
    return {slot: value for slot, value in values.items() if slot.group != "_parameters"}


def any_generator(values: Mapping[Slot, Any]) -> bool:
    return any(isinstance(value, _GENERATORS) for value in values.values())


def cloned(values: Mapping[Slot, Any]) -> Contents:
    """A weight that two layers share stays shared. A generator's stand-in has draws of its own."""
    distinct = {id(value): value for value in values.values()}
    clones = {key: _clone(value) for key, value in distinct.items()}
    return {slot: clones[id(value)] for slot, value in values.items()}


def _clone(value: Any) -> Any:
    if isinstance(value, (int, float)):
        return value
    if isinstance(value, nn.Parameter):
        return nn.Parameter(value.detach().clone(), value.requires_grad)
    if isinstance(value, Tensor):
        return value.detach().clone()
    if isinstance(value, _GENERATORS):
        return _generator_like(value, int(torch.randint(2**31, (), device="cpu")))
    return value.copy() if isinstance(value, np.ndarray) else value


def _generator_like(generator: Any, seed: int) -> Any:
    if isinstance(generator, torch.Generator):
        return torch.Generator(generator.device).manual_seed(seed)
    if isinstance(generator, np.random.Generator):
        return np.random.default_rng(seed)
    return type(generator)(seed)


def changed(earlier: Mapping[Slot, Any]) -> Contents:
    """The earlier values of the slots that now hold something else."""
    return {slot: old for slot, old in earlier.items() if not _same(old, slot.value())}


def _same(old: Any, new: Any) -> bool:
    if isinstance(old, Tensor):
        return isinstance(new, Tensor) and old.device == new.device and torch.equal(old, new)
    return isinstance(old, _GENERATORS) or np.array_equal(old, new)


@contextmanager
def swapped(values: Mapping[Slot, Any]) -> Iterator[None]:
    """The model's own tensors are put aside, never written to. An emptied slot stays empty."""
    own = []
    for slot, value in values.items():
        if (present := _held(holder := slot.holder(), slot.name)) is not None:
            own.append((holder, slot.name, present, value))
    try:
        for holder, name, _, value in own:
            holder[name] = value
        yield
    finally:
        for holder, name, present, _ in own:
            holder[name] = present
