"""Steps on one transition alone, tried on a copy of the network: the `single` estimator's."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tdlens.learning.models import Network
from tdlens.learning.optimizers import trainable
from tdlens.learning.protocols import Inputs

if TYPE_CHECKING:
    from tdlens.learning.fast.chain import Chain

_LEAST_STEP = 1e-6
"""As a share of the weights' norm. Float32 would round part of a shorter step away."""
_NOTHING = 1e-20
"""A step that is shorter still by this factor is not worth the risk of an overflow."""
_LOW_RATE = 1e-4
"""Of a step size over B. Above it, only errors too small to count give so short a step."""
_STATES_AT_ONCE = 128


def _norm(tensors: Iterable[Tensor]) -> float:
    return float(torch.stack([tensor.detach().square().sum() for tensor in tensors]).sum().sqrt())


class Trials(NamedTuple):
    """A step θ′ = θ − (sizes / batch)·∇ℓ_t for each sample t, and where each is looked at."""

    data: Inputs
    samples: np.ndarray
    """Rows [B]."""
    losses: Callable[[np.ndarray, Tensor], Tensor]
    """From places in `samples` [n], and their outputs [n, outputs], to ℓ [n]."""
    sizes: list[Tensor]
    batch: int
    rows: np.ndarray
    """[B, K]"""


class TrialSteps:
    """Holds θ from before an update."""

    def __init__(self, network: Network) -> None:
        self._old = copy.deepcopy(network).eval()
        self._trial = copy.deepcopy(self._old).requires_grad_(False)

    def hold(self, network: nn.Module) -> None:
        self._old.load_state_dict(network.state_dict())

    @torch.no_grad()
    def distance_to(self, network: nn.Module) -> float:
        """‖θ′ − θ‖."""
        pairs = zip(network.parameters(), self._old.parameters(), strict=True)
        return _norm(new - old for new, old in pairs)

    def outputs(self, trials: Trials, before: Tensor) -> Tensor:
        """[B × K, outputs] on each sample's rows after its step. `before` are those under θ.

        A step that is too short for float32 is stretched, and its effect shrunk by as much.
        """
        low_rate = all(size.max() < _LOW_RATE * trials.batch for size in trials.sizes)
        least = _LEAST_STEP * _norm(trainable(self._old.parameters())) if low_rate else 0.0
        unique = (np.unique(row, return_inverse=True) for row in trials.rows)
        distinct, places = zip(*unique, strict=True)
        if chain := self._old.chain():
            outputs, stretches = _in_closed_form(chain, trials, distinct, least)
        else:
            each, stretches = zip(*self._one_by_one(trials, distinct, least), strict=True)
            outputs = torch.cat(each)
        starts = np.cumsum([0, *map(len, distinct[:-1])])
        after = outputs.cpu()[(starts[:, None] + np.stack(places)).ravel()]
        return _shrunk(before, after, stretches) if low_rate else after

    def _one_by_one(
        self, trials: Trials, looked_at: Iterable[np.ndarray], least: float
    ) -> Iterator[tuple[Tensor, float]]:
        data, samples, losses, sizes, batch, _ = trials
        self._trial.load_state_dict(self._old.state_dict())
        weights = trainable(self._old.parameters())
        pairs = zip(self._trial.parameters(), self._old.parameters(), strict=True)
        stepped = [trial for trial, weight in pairs if weight.requires_grad]
        for t, rows in enumerate(looked_at):
            loss = losses(np.array([t]), self._old(data.inputs(samples[[t]])))
            pulls = torch.autograd.grad(loss.sum(), weights, materialize_grads=True)
            gradients = [pull.to_dense() for pull in pulls]  # An embedding's may be sparse.
            length = _norm(map(torch.mul, gradients, sizes)) / batch if least else 0.0
            stretch = _stretch(length, least)
            with torch.no_grad():
                for trial, *terms in zip(stepped, weights, gradients, sizes, strict=True):
                    torch.addcmul(*terms, value=-stretch / batch, out=trial)
                outputs = self._trial(data.inputs(rows))
            yield outputs, stretch


@torch.no_grad()
def _in_closed_form(
    chain: "Chain", trials: Trials, looked_at: tuple[np.ndarray, ...], least: float
) -> tuple[Tensor, tuple[float, ...]]:
    """`TrialSteps._one_by_one`, for a few samples at once and with no copy of the weights."""
    data, samples, losses, sizes, batch, _ = trials
    ends = np.cumsum([len(rows) for rows in looked_at])
    factors = chain.factors(data.inputs(samples), partial(losses, np.arange(len(samples))))
    lengths = [0.0] * len(samples)
    if least:
        layers = zip(factors, sizes[::2], sizes[1::2], strict=True)
        squares = torch.stack([layer.squared_lengths(*own) for layer, *own in layers])
        lengths = (squares.sum(dim=0).sqrt() / batch).tolist()
    stretches = tuple(_stretch(length, least) for length in lengths)
    rates, outputs = sizes[0].new_tensor(stretches) / batch, []
    for _, group in groupby(range(len(samples)), lambda t: ends[t] // _STATES_AT_ONCE):
        states = {t: data.inputs(looked_at[t]) for t in group}
        outputs.append(chain.tried(factors, sizes, rates, states))
    return torch.cat(outputs), stretches


def _stretch(length: float, least: float) -> float:
    return least / length if _NOTHING * least < length < least else 1.0


def _shrunk(before: Tensor, after: Tensor, stretches: tuple[float, ...]) -> Tensor:
    before = before.double()
    moves = (after.double() - before).reshape(len(stretches), -1)
    return before + (moves / moves.new_tensor(stretches)[:, None]).view_as(before)
