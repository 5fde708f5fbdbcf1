"""Products of single transitions' gradients, without forming each gradient where possible."""

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call, vjp, vmap

from tdlens.errors import UserError
from tdlens.learning.models import Network, precise
from tdlens.learning.optimizers import trainable
from tdlens.measures.interference import mean_cosine, mean_product, pair_mean

PerSample = Callable[[Tensor], Tensor]
"""Maps outputs [n, outputs] to the n numbers that are differentiated."""


def gradient_gram(network: nn.Module, inputs: Tensor, losses: Callable[[Tensor], Tensor]) -> Tensor:
    """Inner products [n, n] of the gradients of each of n per-sample losses.

    A linear layer's gradient is the outer product δ·xᵀ, so its share is (δᵢ·δⱼ)(xᵢ·xⱼ + 1) and it
    is never formed. Those layers hold nearly all the weights; the rest are differentiated in full.
    """
    if isinstance(network, Network) and (chain := network.chain()):
        with torch.no_grad():
            shares = [layer.gram() for layer in chain.factors(inputs, losses)]
        return precise(torch.stack(shares)).sum(dim=0)
    seen: list[tuple[nn.Module, Tensor, Tensor]] = []

    def keep(layer: nn.Module, arguments: tuple[Any, ...], output: object) -> Tensor:
        if not isinstance(output, Tensor):
            raise UserError(
                f"Gradient cosines need layers that give one tensor, and `{type(layer).__name__}` "
                "gives several. Set `gradient_pairs` to 0."
            )
        seen.append((layer, arguments[0].detach(), output))
        return output.clone()

    trained = set(trainable(network.parameters()))
    layers = {layer: own for layer in network.modules() if (own := _own_weights(layer, trained))}
    hooks = [layer.register_forward_hook(keep) for layer in layers]
    try:
        total = losses(network(inputs)).sum()
    finally:
        for hook in hooks:
            hook.remove()
    shared = len(list(network.parameters())) < len(list(network.named_parameters("", True, False)))
    if shared or len({layer for layer, _, _ in seen}) < len(seen):
        raise UserError("Gradient cosines need a network that uses each weight once.")
    deltas = torch.autograd.grad(total, [output for _, _, output in seen])
    shares = [
        _share(layer, layers[layer], x, delta)
        for (layer, x, _), delta in zip(seen, deltas, strict=True)
    ]
    return precise(torch.stack(shares)).sum(dim=0)


def _own_weights(layer: nn.Module, trained: set[Tensor]) -> dict[str, Tensor]:
    return {name: w.detach() for name, w in layer.named_parameters(recurse=False) if w in trained}


def _share(layer: nn.Module, weights: dict[str, Tensor], inputs: Tensor, deltas: Tensor) -> Tensor:
    linear = type(layer) is nn.Linear or "computes_linear" in vars(type(layer))
    if linear and inputs.dim() == 2 and "weight" in weights:
        return (deltas @ deltas.T) * (inputs @ inputs.T + ("bias" in weights))

    def gradient(x: Tensor, delta: Tensor) -> Tensor:
        pull_back = vjp(lambda w: functional_call(layer, w, (x[None],)), weights)[1]
        return torch.cat([part.flatten() for part in pull_back(delta[None])[0].values()])

    gradients = vmap(gradient)(inputs, deltas)
    return gradients @ gradients.T


def _gradient(network: nn.Module, total: Tensor, keep: bool = False) -> Tensor:
    weights = trainable(network.parameters())
    parts = torch.autograd.grad(total, weights, retain_graph=keep, materialize_grads=True)
    return precise(torch.cat([part.to_dense().flatten() for part in parts]))


def plain_means(network: nn.Module, inputs: Tensor, each: PerSample) -> tuple[float, float]:
    """The mean product and the mean cosine over all pairs, from one gradient after another.

    A gradient of zero has no direction, and is left out of the cosine.
    """
    values = each(network(inputs))
    total = directions = squares = precise(values.new_zeros(()))
    moving = 0
    for value in values:
        gradient = _gradient(network, value, keep=True)
        total, squares = total + gradient, squares + gradient.square().sum()
        if (norm := gradient.norm()) > 0:
            directions, moving = directions + gradient / norm, moving + 1
    return (
        pair_mean(total.square().sum(), squares, len(values)),
        pair_mean(directions.square().sum(), moving, moving),
    )


def checked_gram(network: nn.Module, inputs: Tensor, each: PerSample) -> Tensor | None:
    """`gradient_gram`, which works layer by layer, where the network allows it.

    That misses a weight which is used outside its own layer. So it counts only if its products add
    up to the squared length of the summed gradient.
    """
    with contextlib.suppress(UserError, RuntimeError, TypeError, AttributeError, IndexError):
        gram = gradient_gram(network, inputs, each)
        whole = _gradient(network, each(network(inputs)).sum()).square().sum()
        if abs(gram.sum() - whole) <= 1e-3 * (whole + gram.trace()):
            return gram
    return None


def pair_means(network: nn.Module, inputs: Tensor, each: PerSample) -> tuple[float, float]:
    """`plain_means`, faster."""
    if (gram := checked_gram(network, inputs, each)) is None:
        return plain_means(network, inputs, each)
    return mean_product(gram), mean_cosine(gram)
