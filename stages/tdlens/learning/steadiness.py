"""Whether a plug-in network's output is a function of its weights and one state.

Many probes subtract one evaluation from another, so anything else would pass for learning.
"""

import copy

import torch
from torch import Tensor, nn

from tdlens.errors import UserError

_STATES = 16


def _differ(first: Tensor, second: Tensor) -> bool:
    """By more than rounding."""
    return bool(((first - second).abs() > 1e-5 * first.abs().max()).any())


def _after_training_pass(network: nn.Module, states: Tensor) -> Tensor:
    """A copy's outputs. Batch statistics are held, since any dropout below them is in them."""
    twin = copy.deepcopy(network).train()
    for layer in twin.modules():
        if isinstance(layer, nn.modules.batchnorm._NormBase):
            layer.eval()
    twin(states)
    return twin.eval()(states)


def _flaw(network: nn.Module, states: Tensor, others: Tensor) -> str | None:
    outputs = network(states)
    beside_others = network(torch.cat([states[:1], others[1:]]))
    if _differ(outputs, network(states)):
        return (
            "gives other outputs each time, even in evaluation mode. Let it draw noise or update "
            "statistics only if `self.training`, as in `F.dropout(x, p, self.training)`."
        )
    if _differ(outputs, torch.cat([beside_others[:1], outputs[1:]])):
        return (
            "gives a state other outputs beside other states, even in evaluation mode. Let it use "
            "a batch's statistics only if `self.training`."
        )
    if _differ(*(_after_training_pass(network, states) for _ in range(2))):
        return (
            "keeps the noise that it drew in training, even in evaluation mode. Let it add that "
            "noise only if `self.training`."
        )
    return None


@torch.no_grad()
def require_steady(network: nn.Module, state: tuple[int, ...], name: str) -> None:
    """Tries a copy on made-up states of this shape: pixels, or else zeros and ones."""
    rng, twin = torch.Generator().manual_seed(0), copy.deepcopy(network).eval()
    for weight in twin.parameters():
        if weight.is_floating_point():  # A head that starts at zero would hide any noise.
            weight.add_(torch.randn(weight.shape, generator=rng), alpha=0.01)
    values = 256 if len(state) > 1 else 2
    states, others = torch.randint(values, (2, _STATES, *state), generator=rng).float()
    with torch.random.fork_rng([]):
        flaw = _flaw(twin, states, others)
    if flaw:
        raise UserError(f"`{name}` {flaw} The probes would take that for learning.")
