"""Whether rank and the dormant share see all of a plug-in network."""

from collections.abc import Iterator

import torch
from torch import Tensor

from tdlens.learning.models import Hidden, OwnNetwork
from tdlens.lens.dataflow import Dataflow, NoFeatures


def _units(hidden: Hidden) -> int:
    return sum(layer.shape[-1] for layer in hidden.layers)


@torch.no_grad()
def cautions(network: OwnNetwork, x: Tensor) -> Iterator[str]:
    """The pipeline goes by a network's modules. Its operations, on the states `x`, may differ."""
    seen = network.eval().activations(x)
    with (flow := Dataflow(x, network.parameters())):
        outputs = network(x)
    try:
        whole = flow.under(outputs, choose=False).hidden
    except NoFeatures as reason:
        yield f"rank is measured on the input of its last `nn.Linear`, but {reason}"
        return
    if (few := seen.features.shape[1]) < (many := whole.features.shape[1]):
        yield (
            f"its outputs are read from {many} features, but rank is measured on only the {few} "
            "that enter its last `nn.Linear`. Let its heads share their last hidden layer."
        )
    elif (few := _units(seen)) < (many := _units(whole)):
        yield (
            f"the dormant share counts only {few} of its {many} units. Make each activation a "
            "module, such as `nn.ReLU()` in place of `F.relu`."
        )
