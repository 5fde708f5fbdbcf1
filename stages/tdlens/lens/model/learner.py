"""A user's model, data and optimisers, as the `Model` that probes watch."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tdlens.errors import UserError
from tdlens.learning.settings import Learning
from tdlens.learning.step_sizes import held_by
from tdlens.lens.data.buffer import Buffer
from tdlens.lens.data.episodes import Array, Episodes, on_host
from tdlens.lens.data.ring import Ring
from tdlens.lens.data.transitions import LoopData
from tdlens.lens.model import critics, slots
from tdlens.lens.model.critics import Critic, Critics
from tdlens.lens.model.heads import Categorical, Head, Quantiles
from tdlens.lens.model.isolation import Isolated, other_generators, reseed
from tdlens.lens.model.network import LoopNetwork
from tdlens.lens.model.optimizers import steps_made
from tdlens.lens.model.scoring import LoopScoring, Loss, OfStates, Targets
from tdlens.lens.notes import Notes
from tdlens.lens.settings import Run
from tdlens.seeding import subseed
from tdlens.settings import suggest


@dataclass(frozen=True)
class Description:
    """The arguments of `Lens` that are not plain settings."""

    target: Critic | Sequence[Critic] | None = None
    policy: OfStates | None = None
    next_values: OfStates | None = None
    targets: Targets | None = None
    loss: Loss | None = None
    prepare: Callable[[Tensor], Tensor] | None = None
    features: str | None = None
    atoms: Array | None = None


class LoopLearner:
    def __init__(
        self,
        model: Critic | Sequence[Critic],
        optimizers: list[torch.optim.Optimizer],
        episodes: Any,
        run: Run,
        given: Description,
    ) -> None:
        self.optimizers, self.run, self.notes = optimizers, run, Notes()
        self.updates = self.began = 0
        self.loss_name: str | None = None
        self.sizes: list[Tensor] | None = None
        """Those of the latest probed step."""
        head = _head(given.atoms, run.quantiles)
        twins = [Critics(one, "model", bool(head.shape)) for one in critics.listed(model)]
        frozen = twins
        if given.target is not None:
            frozen = [
                Critics(one, "target", bool(head.shape)) for one in critics.listed(given.target)
            ]
        if not twins or not frozen or (run.critic or 0) >= len(twins) > 1:
            raise UserError("`model` and `target` need a network each, and `critic` counts from 0.")
        which, part = (run.critic or 0, 0) if len(twins) > 1 else (0, run.critic or 0)
        watched = twins[which]
        self.network = LoopNetwork(watched, part, _features(watched, given.features))
        self._frozen = [LoopNetwork(one, 0, None) for one in frozen]
        self._layers = [layer for one in (self.network, *self._frozen) for layer in one.layers]
        if (weight := next(watched.module.parameters(), None)) is None:
            raise UserError("The model has no weights.")

        self.buffer = None if isinstance(episodes, Episodes) else Buffer(episodes)
        settings = Learning.pick({"gamma": run.gamma})
        self.ring = Ring(self.buffer or episodes, settings, self.notes)
        self.data = LoopData(self.ring, run.gamma, given.prepare, weight, watched.takes_actions)
        with self.isolated():
            actions = self._first_look(head, part)
        self.objective = LoopScoring(
            *(self.data, settings, run.seed, head, actions, self._frozen_outputs, run.n_step),
            *(given.policy, given.next_values, given.targets, given.loss),
        )

    def _first_look(self, head: Head, part: int) -> int:
        """Finds the trained weights and the number of actions. The data may still be empty."""
        network, inputs = self.network, self.data.inputs(np.zeros(3, np.int64))
        state = {s: v for s, v in network.contents().items() if s.group != "_parameters"}
        with slots.swapped(slots.cloned(state)):
            parts = network.critics(inputs)
        ambiguous = network.critics.joint or not self.data.with_actions
        if part >= len(parts) or (len(parts) > 1 and ambiguous and self.run.critic is None):
            raise UserError(
                f"The model gives {len(parts)} outputs of one shape. If each is a critic's, choose "
                f"one with `critic`, from 0 to {len(parts) - 1}. If they form a distribution, give "
                "`atoms` or `quantiles`. Otherwise pass the method that gives the values."
            )
        outputs = parts[part]
        actions, spare = divmod(outputs.shape[1], head.shape[0] if head.shape else 1)
        if spare or (actions > 1 and self.data.with_actions):
            raise UserError(
                f"The model gives {outputs.shape[1]} numbers a state, which is not "
                f"{head.shape[0] if head.shape else 1} for each action that it has a value for."
            )
        if isinstance(head, Categorical):
            raw = head.by_action(outputs.detach())
            head.normalised = bool((raw >= 0).all() and ((raw.sum(dim=-1) - 1).abs() < 1e-3).all())
        weights = [w for w in network.critics.module.parameters() if w.requires_grad]
        reaching: set[Tensor] = set()
        if outputs.requires_grad and weights:
            pulls = torch.autograd.grad(outputs.sum(), weights, allow_unused=True)
            reaching = {w for w, pull in zip(weights, pulls, strict=True) if pull is not None}
        if self.optimizers:
            self.optimizers = [o for o in self.optimizers if not reaching.isdisjoint(held_by(o))]
            if not self.optimizers:
                raise UserError("The optimiser holds none of the model's weights.")
            reaching &= {weight for one in self.optimizers for weight in held_by(one)}
        network.trained = [
            slot
            for slot, value in network.contents().items()
            if slot.group == "_parameters" and value in reaching
        ]
        return actions

    def _frozen_outputs(self, inputs: Any) -> list[Tensor]:
        outputs = []
        for frozen in self._frozen:
            frozen.restless = self.network.restless
            with frozen.in_place():
                outputs += frozen.critics(inputs)
        return outputs

    def glance(self) -> Isolated:
        """For a forward pass of the watched network alone."""
        return Isolated(self.data.device, self.network.layers, grad=False)

    @contextmanager
    def isolated(self, update: int = 0) -> Iterator[None]:
        """For anything. A policy that samples gets draws of its own, the same for one `update`."""
        with Isolated(self.data.device, self._layers, grad=True), other_generators():
            reseed(self.data.device, subseed(self.run.seed, "lens", update))
            yield

    def weights(self) -> list[Tensor]:
        return list(self.network.parameters())

    def digest(self) -> str:
        """Of the weights."""
        found = hashlib.sha256()
        for weight in self.weights():
            found.update(on_host(weight).tobytes())
        return found.hexdigest()

    def steps_made(self) -> int | None:
        return steps_made(self.optimizers, self.weights())

    @property
    def reset_at(self) -> int:
        """A restored optimiser's second moment is older than the Lens, and a new one's younger."""
        return self.began if (steps := self.steps_made()) is None else self.updates - steps

    def caution(self, topic: str, words: str) -> None:
        self.notes.caution(topic, words)

    def step_sizes(self) -> list[Tensor] | None:
        return self.sizes

    def mean_loss(self, rows: np.ndarray) -> Tensor:
        """Over those of these rows that have a target, to be differentiated."""
        objective, targets = self.objective, self.objective.targets(rows)
        if not (known := ~np.isnan(objective.target_values(targets))).any():
            return torch.tensor(np.nan)
        outputs = self.network(self.data.inputs(rows[known]))
        columns = torch.as_tensor(objective.columns(rows[known]), device=outputs.device)
        return objective.loss(outputs, columns, torch.from_numpy(targets[known])).mean()


def _head(atoms: Array | None, quantiles: int) -> Head:
    if atoms is None:
        return Quantiles(quantiles) if quantiles else Head()
    if quantiles:
        raise UserError("Give `atoms` or `quantiles`, not both.")
    support = on_host(atoms).astype(np.float64)
    gaps = np.diff(support) if support.ndim == 1 else np.zeros(0)
    if not len(gaps) or gaps.min() <= 0 or np.ptp(gaps) > 1e-3 * gaps.max():
        raise UserError(
            "`atoms` must be the evenly spaced, rising values that the head gives probabilities "
            "for, such as `torch.linspace(-10, 10, 51)`."
        )
    return Categorical(torch.linspace(support[0], support[-1], len(support), dtype=torch.float64))


def _features(model: Critics, name: str | None) -> str | None:
    if name is not None:
        name, names = name.removeprefix("_orig_mod."), dict(model.module.named_modules())
        if name not in names:
            raise UserError(f"The model has no submodule `{name}`. {suggest(name, names)}")
    return name
