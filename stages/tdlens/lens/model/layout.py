"""A model's layers and weights, as they are until the loop replaces one."""

import operator
from collections import deque
from collections.abc import Collection
from itertools import chain
from typing import Any, NamedTuple

from torch import Tensor, nn

from tdlens.lens.model.slots import Contents, Slot, contents


class Trial(NamedTuple):
    """One forward pass, with its graph."""

    outputs: Tensor
    """The watched critic's."""
    entered: dict[nn.Module, tuple[Any, ...]]
    """The arguments of each innermost module, in the order in which they ran."""


def weights_behind(*outputs: Tensor) -> list[Tensor]:
    """Those that a backward pass from these outputs would reach, the nearest first."""
    nodes, seen, weights = deque(one.grad_fn for one in outputs), set(), list[Tensor]()
    while nodes:
        if (node := nodes.popleft()) is None or node in seen:
            continue
        seen.add(node)
        if isinstance(weight := getattr(node, "variable", None), nn.Parameter):
            weights.append(weight)
        nodes.extend(below for below, _ in node.next_functions)
    return weights


class Layout:
    def __init__(self, module: nn.Module) -> None:
        self.names = {layer: name for name, layer in module.named_modules()}
        self.layers = list(self.names)
        self.children: Contents = {
            Slot(layer, "__dict__", "_modules"): dict(layer._modules.items())
            for layer in self.layers
            if layer._modules
        }
        """What to swap in, to run these layers after others have taken their place."""
        self.outdated = False
        self.reaching: list[Tensor] = []
        """The weights that the outputs depend on, the nearest to them first."""
        self.trained: list[Slot] = []
        """Those of them that the optimisers hold."""
        self.head: list[Slot] = []
        """The last trained matrix and its bias; in a duelling network, those of both streams."""
        self.with_matrices: list[nn.Module] = []
        """The layers that hold a trained matrix, and run the same with a hook as without."""
        self.entry: nn.Module | None = None
        """The first innermost module to run, whichever method the loop calls."""
        groups = (group for one in self.layers for group in (one._modules, one._parameters))
        self._views = [group.values() for group in groups if group]
        self._weights = list(module.parameters())
        self._members = [*chain(*self._views)]
        self._learning = [weight.requires_grad for weight in self._weights]

    def read(self, trial: Trial, optimised: Collection[Tensor]) -> None:
        """If the optimisers hold none of the weights, all count as trained."""
        self.reaching, self.entry = weights_behind(trial.outputs), next(iter(trial.entered), None)
        weights = set(self.reaching).intersection(optimised) or set(self.reaching)
        held = contents(self.layers).items()
        trained = {s: v for s, v in held if s.group == "_parameters" and v in weights}
        self.trained = self.head = list(trained)
        fused = (one for one in self.layers if isinstance(one, nn.TransformerEncoderLayer))
        holders = {slot.layer for slot, weight in trained.items() if weight.dim() > 1}
        self.with_matrices = list(holders.difference(*(one.modules() for one in fused)))
        places = {weight: slot for slot, weight in trained.items()}
        if not (matrices := [places[w] for w in self.reaching if w.dim() > 1 and w in places]):
            return
        last = matrices[:1]
        if last[0].layer in trial.entered:
            seen = [slot for slot in matrices if slot.layer in trial.entered]
            given = (x for slot in seen for x in trial.entered[slot.layer] if isinstance(x, Tensor))
            earlier = set(weights_behind(*given))
            last = [slot for slot in seen if trained[slot] not in earlier] or last
        biases = (slot._replace(name="bias") for slot in last)
        self.head = list(dict.fromkeys(slot for slot in (*last, *biases) if slot in trained))

    def holds(self) -> bool:
        """Asked at every update, so it only compares references."""
        members = [*chain(*self._views)]
        return (
            len(members) == len(self._members)
            and all(map(operator.is_, members, self._members))
            and [weight.requires_grad for weight in self._weights] == self._learning
        )
