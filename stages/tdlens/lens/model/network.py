"""One of a user's critics, as the `Network` that probes watch."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from tdlens.learning.dataflow import Hidden, find_hidden
from tdlens.learning.models import Network
from tdlens.lens.model.critics import Critics
from tdlens.lens.model.isolation import reseed
from tdlens.lens.model.layout import Layout
from tdlens.lens.model.slots import Contents, Slot, cloned, contents, swapped, without_weights


class LoopNetwork(Network):
    """Its parameters are the weights that are trained, and on which its outputs depend.

    A deep copy has its own tensors, and runs them through the user's modules. Many models cannot be
    copied themselves: they hold an optimiser or a graph, or a closure over the original's layers.
    """

    def __init__(self, critics: Critics, index: int, features: str | None) -> None:
        super().__init__()
        self.critics, self.index, self._features = critics, index, features
        self.layout = Layout(critics.module)
        self.surroundings: Callable[[], Contents] = dict
        """Gives the state of `prepare`."""
        self._own: Contents | None = None
        self._surroundings_then: Contents = {}
        self._hidden_weight: Tensor | None = None

    @property
    def layers(self) -> list[nn.Module]:
        return self.layout.layers

    @property
    def trained(self) -> list[Slot]:
        return self.layout.trained

    def look_again(self) -> None:
        self.layout.outdated, self.layout = True, Layout(self.critics.module)

    def contents(self) -> Contents:
        return contents(self.layers) if self._own is None else self._own

    def rest(self) -> Contents:
        """All but the trained weights."""
        trained = set(self.trained)
        return {slot: value for slot, value in self.contents().items() if slot not in trained}

    def in_place(self) -> AbstractContextManager[None]:
        own = self._own or {}
        if self.critics.restless:
            own = own | cloned(without_weights(self.contents()))
        if self.layout.outdated:
            own = own | self.layout.children
        return swapped(own) if own else nullcontext()

    def as_copied(self) -> AbstractContextManager[None]:
        return swapped(self._surroundings_then)

    def forward(self, x: Any) -> Tensor:
        with self.in_place():
            return self._watched(x)

    def _watched(self, x: Any) -> Tensor:
        return self.critics(x)[self.index]

    def activations(self, x: Any) -> Hidden:
        module, joint = self.critics.module, self.critics.joint
        with self.in_place(), torch.set_grad_enabled(joint):
            layer = None if self._features is None else module.get_submodule(self._features)
            _, found = find_hidden(self._watched, x, module.parameters(), layer, joint)
        self._hidden_weight = found.weight
        features, layers, last = found.hidden
        return Hidden(_widened(features), [_widened(layer) for layer in layers], last)

    def trace(self, x: Any) -> tuple[Tensor, Hidden]:
        return self(x), self.activations(x)

    def hidden_weight(self) -> Tensor | None:
        """Known once `activations` has run."""
        return self._hidden_weight

    def draw(self, seed: int) -> None:
        """By each layer's own `reset_parameters`, the inner ones first. Only for a copy."""
        assert self._own is not None
        reseed(next(self.parameters()).device, seed)
        with swapped(self._own), torch.no_grad():
            for layer in reversed(self.layers):
                for name in ("reset_parameters", "_reset_parameters"):  # Attention has the second.
                    getattr(layer, name, lambda: None)()

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, nn.Parameter]]:
        names, seen = self.layout.names, set()
        for slot in self.trained:
            weight = slot.holder()[slot.name] if self._own is None else self._own[slot]
            if not (remove_duplicate and weight in seen):
                seen.add(weight)
                yield ".".join(filter(None, [prefix, names[slot.layer], slot.name])), weight

    def modules(self, *_: Any) -> Iterator[nn.Module]:
        return iter(self.layers)

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return {"layout": self.layout, "contents": dict(self.contents())}

    @torch.no_grad()
    def load_state_dict(self, state_dict: Mapping[Any, Any], *_: Any, **__: Any) -> Any:
        """Only into a copy."""
        assert self._own is not None
        values = state_dict["contents"]
        if state_dict["layout"] is not self.layout:
            self.layout, self._own = state_dict["layout"], cloned(values)
            return
        weights = {slot: self._own[slot].copy_(values[slot]) for slot in self.trained}
        self._own = cloned(_without(values, weights)) | weights

    def __deepcopy__(self, memo: Any) -> "LoopNetwork":
        twin = LoopNetwork(self.critics, self.index, self._features)
        twin.layout, twin._own = self.layout, cloned(self.contents())
        twin._surroundings_then = cloned(self.surroundings())
        return twin


def _widened(values: Tensor) -> Tensor:
    """NumPy has no bfloat16."""
    return values.detach().to(torch.promote_types(values.dtype, torch.float32))


def _without(values: Mapping[Slot, Any], slots: Iterable[Slot]) -> Contents:
    left_out = set(slots)
    return {slot: value for slot, value in values.items() if slot not in left_out}
