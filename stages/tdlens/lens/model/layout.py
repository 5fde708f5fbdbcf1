"""A model's layers and weights, as they are until the loop replaces one."""

from collections import deque
from collections.abc import Collection

from torch import Tensor, nn

from tdlens.lens.model.slots import Contents, Slot, contents


def weights_behind(outputs: Tensor) -> list[Tensor]:
    """Those that a backward pass from these outputs would reach, the nearest first."""
    nodes, seen, weights = deque([outputs.grad_fn]), set(), []
    while nodes:
        if (node := nodes.popleft()) is None or node in seen:
            continue
        seen.add(node)
        if isinstance(weight := getattr(node, "variable", None), nn.Parameter):
            weights.append(weight)
        nodes.extend(below for below, _ in node.next_functions)
    return list(weights)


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
        """The last trained matrix, and its bias. An actor that shares the body leaves it alone."""
        self.with_matrices: list[nn.Module] = []
        """The layers that hold a trained matrix, and run the same with a hook as without."""
        self._groups = [
            group for layer in self.layers for group in (layer._modules, layer._parameters) if group
        ]
        self._weights = list(module.parameters())
        self._members = [member for group in self._groups for member in group.values()]
        self._learning = [weight.requires_grad for weight in self._weights]

    def train(self, weights: Collection[Tensor]) -> None:
        held = contents(self.layers).items()
        trained = {s: v for s, v in held if s.group == "_parameters" and v in weights}
        self.trained = self.head = list(trained)
        fused = (one for one in self.layers if isinstance(one, nn.TransformerEncoderLayer))
        holders = {slot.layer for slot, weight in trained.items() if weight.dim() > 1}
        self.with_matrices = list(holders.difference(*(one.modules() for one in fused)))
        places = {weight: slot for slot, weight in trained.items()}
        matrices = (weight for weight in self.reaching if weight.dim() > 1 and weight in places)
        if (last := next(matrices, None)) is not None:
            both = places[last], places[last]._replace(name="bias")
            self.head = [slot for slot in both if slot in trained]

    def holds(self) -> bool:
        """Asked at every update, so it only compares references."""
        members = [member for group in self._groups for member in group.values()]
        return (
            list(map(id, members)) == list(map(id, self._members))
            and [weight.requires_grad for weight in self._weights] == self._learning
        )
