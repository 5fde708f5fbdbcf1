"""One of a user's critics, as the `Network` that probes watch."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from tdlens.learning.dataflow import Hidden, find_hidden
from tdlens.learning.models import Network
from tdlens.lens.model.critics import Critics
from tdlens.lens.model.isolation import reseed
from tdlens.lens.model.slots import Contents, Slot, cloned, contents, swapped


class LoopNetwork(Network):
    """Its parameters are the weights that are trained, and on which its outputs depend.

    A deep copy has its own tensors, and runs them through the user's modules. Many models cannot be
    copied themselves: they hold an optimiser or a graph, or a closure over the original's layers.
    """

    def __init__(self, critics: Critics, index: int, features: str | None) -> None:
        super().__init__()
        self.critics, self._index, self._features = critics, index, features
        self.layers = list(critics.module.modules())
        self.trained: list[Slot] = []
        self.restless = False
        """Whether a forward pass changes the model, even in evaluation mode."""
        self._own: Contents | None = None
        self._hidden_weight: Tensor | None = None

    def contents(self) -> Contents:
        return contents(self.layers) if self._own is None else self._own

    def rest(self) -> Contents:
        """All but the trained weights."""
        trained = set(self.trained)
        return {slot: value for slot, value in self.contents().items() if slot not in trained}

    def in_place(self) -> AbstractContextManager[None]:
        if self.restless:
            state = {s: v for s, v in self.contents().items() if s.group != "_parameters"}
            return swapped((self._own or {}) | cloned(state))
        return nullcontext() if self._own is None else swapped(self._own)

    def forward(self, x: Any) -> Tensor:
        with self.in_place():
            return self._watched(x)

    def _watched(self, x: Any) -> Tensor:
        return self.critics(x)[self._index]

    def activations(self, x: Any) -> Hidden:
        module, joint = self.critics.module, self.critics.joint
        layer = None if self._features is None else module.get_submodule(self._features)
        with self.in_place(), torch.set_grad_enabled(joint):
            _, found = find_hidden(self._watched, x, module.parameters(), layer, joint)
        self._hidden_weight = found.weight
        features, layers, last = found.hidden
        return Hidden(features.detach(), [layer.detach() for layer in layers], last)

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
        names, seen = {layer: name for name, layer in self.critics.module.named_modules()}, set()
        for slot in self.trained:
            weight = slot.holder()[slot.name] if self._own is None else self._own[slot]
            if not (remove_duplicate and weight in seen):
                seen.add(weight)
                yield ".".join(filter(None, [prefix, names[slot.layer], slot.name])), weight

    def modules(self, *_: Any) -> Iterator[nn.Module]:
        return iter(self.layers)

    def state_dict(self, *_: Any, **__: Any) -> Any:
        return dict(self.contents())

    @torch.no_grad()
    def load_state_dict(self, state_dict: Mapping[Any, Any], *_: Any, **__: Any) -> Any:
        """Only into a copy."""
        assert self._own is not None
        weights = {slot: self._own[slot].copy_(state_dict[slot]) for slot in self.trained}
        self._own = cloned(_without(state_dict, weights)) | weights

    def __deepcopy__(self, memo: Any) -> "LoopNetwork":
        twin = LoopNetwork(self.critics, self._index, self._features)
        twin.trained, twin.restless, twin._own = (
            self.trained,
            self.restless,
            cloned(self.contents()),
        )
        return twin


def _without(values: Mapping[Slot, Any], slots: Iterable[Slot]) -> Contents:
    left_out = set(slots)
    return {slot: value for slot, value in values.items() if slot not in left_out}
