"""Steps on one transition alone, tried on a copy of the network: the `single` estimator's."""

import copy
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from tdlens.learning.optimizers import trainable

_LEAST_STEP = 1e-6
"""As a share of the weights' norm. Float32 would round part of a shorter step away."""
_NOTHING = 1e-20
"""A step that is shorter still by this factor is not worth the risk of an overflow."""
_LOW_RATE = 1e-4
"""Of a step size over B. Above it, only errors too small to count give so short a step."""


def _norm(tensors: Iterable[Tensor]) -> float:
    return float(torch.stack([tensor.detach().square().sum() for tensor in tensors]).sum().sqrt())


class TrialSteps:
    """Holds θ from before an update."""

    def __init__(self, network: nn.Module) -> None:
        self._old = copy.deepcopy(network).eval()
        self._trial = copy.deepcopy(self._old).requires_grad_(False)

    def hold(self, network: nn.Module) -> None:
        self._old.load_state_dict(network.state_dict())

    @torch.no_grad()
    def distance_to(self, network: nn.Module) -> float:
        """‖θ′ − θ‖."""
        pairs = zip(network.parameters(), self._old.parameters(), strict=True)
        return _norm(new - old for new, old in pairs)

    def outputs(
        self,
        samples: int,
        loss: Callable[[nn.Module, int], Tensor],
        look: Callable[[nn.Module, int], Tensor],
        before: Tensor,
        sizes: list[Tensor],
        batch: int,
    ) -> Tensor:
        """For each sample t in turn, what `look` sees under θ′ = θ − (sizes / B)·∇ℓ_t.

        `before` is what it sees under θ. A step that is too short for float32 is stretched, and its
        effect shrunk by as much.
        """
        self._trial.load_state_dict(self._old.state_dict())
        weights = trainable(self._old.parameters())
        pairs = zip(self._trial.parameters(), self._old.parameters(), strict=True)
        trials = [trial for trial, weight in pairs if weight.requires_grad]
        outputs, stretches = [], []
        low_rate = all(size.max() < _LOW_RATE * batch for size in sizes)
        least = _LEAST_STEP * _norm(weights) if low_rate else 0.0
        for t in range(samples):
            pulls = torch.autograd.grad(loss(self._old, t).sum(), weights, materialize_grads=True)
            gradients = [pull.to_dense() for pull in pulls]  # An embedding's may be sparse.
            length = _norm(map(torch.mul, gradients, sizes)) / batch if low_rate else 0.0
            stretches.append(least / length if _NOTHING * least < length < least else 1.0)
            with torch.no_grad():
                for trial, *terms in zip(trials, weights, gradients, sizes, strict=True):
                    torch.addcmul(*terms, value=-stretches[-1] / batch, out=trial)
                outputs.append(look(self._trial, t))
        return _shrunk(before, torch.cat(outputs), stretches) if low_rate else torch.cat(outputs)


def _shrunk(before: Tensor, after: Tensor, stretches: list[float]) -> Tensor:
    before = before.double()
    moves = (after.cpu().double() - before).reshape(len(stretches), -1)
    return before + (moves / moves.new_tensor(stretches)[:, None]).view_as(before)
