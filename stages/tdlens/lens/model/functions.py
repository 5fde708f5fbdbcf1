"""The functions that describe a loop, such as `prepare` and `loss`, and the state that they keep.

A normaliser counts whatever it is shown, and a policy may draw from a generator of its own. So the
Lens follows the names in a function's code to the values that it can reach, and calls it on copies.
"""

import inspect
import math
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from tdlens.lens.model import slots
from tdlens.lens.model.slots import STATE, Contents, Slot

_DEPTH, _ITEMS = 8, 32
"""How many references are followed, and the most items of a list or dictionary on the way."""
_SMALL, _LARGE = 2**17, 2**24
"""The most numbers in an array that is copied for each call, and for a probed update."""


class _Place:
    """A dictionary, a list, a closure's cell or a function's defaults, as the holder of slots."""

    def __init__(self, container: Any) -> None:
        self._container, self.held = container, self

    def __getitem__(self, name: Any) -> Any:
        container = self._container
        if isinstance(container, FunctionType):
            return (container.__defaults__ or ())[name]
        try:
            return container.cell_contents if isinstance(container, CellType) else container[name]
        except ValueError:  # An empty cell.
            return None

    def __setitem__(self, name: Any, value: Any) -> None:
        if isinstance(self._container, CellType):
            self._container.cell_contents = value
        elif isinstance(self._container, FunctionType):
            defaults = self._container.__defaults__ or ()
            self._container.__defaults__ = (*defaults[:name], value, *defaults[name + 1 :])
        else:
            self._container[name] = value


def _slot(container: Any, name: Any = None) -> Slot:
    return Slot(_Place(container), "held", name)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _members(owner: Any, names: set[str]) -> Iterator[Any]:
    """Its slots, and what else it refers to. A function adds the names that it uses to `names`."""
    if isinstance(owner, FunctionType):
        if (owner.__module__ or "").partition(".")[0] not in ("torch", "numpy"):
            names.update(own := set(_names_in(owner.__code__)))
            yield from (_slot(owner.__globals__, name) for name in own & owner.__globals__.keys())
            yield from map(_slot, owner.__closure__ or ())
            yield from (_slot(owner, place) for place in range(len(owner.__defaults__ or ())))
        yield getattr(owner, "__wrapped__", None)
    elif isinstance(owner, MethodType):
        yield from (owner.__self__, owner.__func__)
    elif isinstance(owner, partial):
        yield from (owner.func, *owner.args, owner.keywords)
    elif type(owner) in (dict, list) and len(owner) <= _ITEMS:
        keys = list(owner) if isinstance(owner, dict) else range(len(owner))
        yield from (_slot(owner, key) for key in keys)
    elif type(owner) is tuple and len(owner) <= _ITEMS:
        yield from owner
    elif not isinstance(owner, ModuleType | type) and type(owner).__dictoffset__:
        if isinstance(owner, nn.Module):
            yield from owner.children()
        yield from (_slot(vars(owner), name) for name in names & vars(owner).keys() - {"training"})
        for kind in type(owner).__mro__:
            for name in vars(kind).keys() & (names | {"__call__", "forward"}):
                method = vars(kind)[name]
                yield method.fget if isinstance(method, property) else method


def _reach(function: object) -> tuple[list[Slot], list[nn.Module]]:
    """The slots that a function may read or write, and the layers that it may run."""
    owners, names, found = {id(function): function}, set[str](), list[Slot]()
    for _ in range(_DEPTH):
        known, found = (len(owners), len(names)), []
        for member in [one for owner in [*owners.values()] for one in _members(owner, names)]:
            value = member.value() if isinstance(member, Slot) else member
            if value is not None and not isinstance(value, STATE):
                owners[id(value)] = value
            elif isinstance(member, Slot):
                found.append(member)
        if known == (len(owners), len(names)):
            break
    modules = (owner for owner in owners.values() if isinstance(owner, nn.Module))
    layers = list({layer: None for module in modules for layer in module.modules()})
    return [*found, *slots.without_weights(slots.contents(layers))], layers


class UserFunction:
    """Calling it changes nothing that it can be seen to reach."""

    def __init__(self, function: Callable[..., Any], usual: int, steps: int) -> None:
        """It takes `usual` arguments, and perhaps more. The user's arrays hold so many `steps`."""
        self.function, self._steps = function, steps
        try:
            called = function.forward if isinstance(function, nn.Module) else function
            further = list(inspect.signature(called).parameters.values())[usual:]
        except ValueError:  # Built-in functions have no signature.
            further = []
        self.takes_outputs = any(one.name == "outputs" for one in further)
        self.indices = sum(
            one.default is one.empty and one.kind <= one.POSITIONAL_OR_KEYWORD
            for one in further
            if one.name != "outputs"
        )
        """How many more it takes: the indices of the transitions, and then their environments."""
        self.look_again()

    def look_again(self) -> None:
        self._slots, self.layers = _reach(self.function)

    def state(self, with_columns: bool = False) -> Contents:
        """`with_columns`, also the arrays that have a row for each step, such as priorities."""
        state: Contents = {}
        for slot in self._slots:
            if isinstance(value := slot.value(), (int, float)):
                state[slot] = value
            elif isinstance(value, STATE) and not isinstance(value, nn.Parameter):
                shape = tuple(getattr(value, "shape", ()))
                small = math.prod(shape) <= _SMALL and shape[:1] != (self._steps,)
                if small or (with_columns and math.prod(shape) <= _LARGE):
                    state[slot] = value
        return state

    def definition(self) -> list[str]:
        """What tells it from another function, where its results depend on the run's data."""
        function = getattr(self.function, "func", self.function)
        code = getattr(function, "__code__", None)
        numbers = [*(code.co_consts if code else ()), *self.state().values()]
        floats = sorted(f"{number:.4g}" for number in numbers if isinstance(number, float))
        return [code.co_code.hex() if code else type(function).__name__, *floats]

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if not self._slots:
            return self.function(*arguments, **named)
        with slots.swapped(slots.cloned(self.state())):
            return self.function(*arguments, **named)
