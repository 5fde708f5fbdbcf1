"""Finding out which measures cannot be right for a user's model."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from tdlens.learning.dataflow import UNKNOWN_UNITS, NoFeatures
from tdlens.learning.gradients import checked_gram
from tdlens.lens.model import slots
from tdlens.lens.model.learner import LoopLearner
from tdlens.lens.model.slots import Contents
from tdlens.lens.update.assumptions import Assumptions
from tdlens.probes.declarations import Assumption


def _agree(first: Tensor, second: Tensor) -> bool:
    """To within the rounding of kernels that are not repeatable. NaN is the run's own trouble."""
    return not bool(((first - second).abs() > 1e-6 * first.abs().max()).any())


def inspect(learner: LoopLearner, assumptions: Assumptions, rows: np.ndarray) -> None:
    """Once, on real data."""
    network, data, notes = learner.network, learner.data, learner.notes
    inputs, objective = data.inputs(rows), learner.objective
    state = {slot: value for slot, value in network.rest().items() if slot.group != "_parameters"}
    with torch.no_grad(), slots.swapped(slots.cloned(state)):
        network(inputs)
        network.restless = bool(slots.changed(state))
    with torch.no_grad():
        outputs = network(inputs)
        steady = all(_agree(outputs, network(data.inputs(rows))) for _ in range(2))
        learner.loss_name = objective.loss_name(outputs)
    if not steady:
        assumptions.fail(
            Assumption.REPEATABLE,
            why="the model, or `prepare`, gives other outputs each time, even in evaluation mode. "
            "Make its noise depend on `self.training`.",
        )
    if outputs.dtype in (torch.float16, torch.bfloat16):
        assumptions.fail(
            Assumption.REPEATABLE, why=f"in {outputs.dtype} they would be mostly rounding."
        )
    if objective.actions == 1 and assumptions.in_use(Assumption.ACTIONS):
        why = "a model with one output has no greedy action."
        ways = [f"`{key}=0` switches it off." for key in assumptions.switches(Assumption.ACTIONS)]
        assumptions.fail(Assumption.ACTIONS, " ".join([why, *ways]))
    if not objective.bootstraps:
        why = "a critic Q(s, a) needs `policy` or `next_values` to value the next state."
        if objective.own_targets:
            notes.leave_out("the `td` scoring", why=why)
        else:
            assumptions.fail(Assumption.TARGETS, why)
    _count_actions(learner)
    if assumptions.in_use(Assumption.FEATURES):
        _find_features(learner, assumptions, inputs)
    if network.trained and assumptions.in_use(Assumption.COPY):
        _try_a_copy(learner, assumptions, inputs)
    layerwise = assumptions.in_use(Assumption.LAYERWISE)
    if layerwise and checked_gram(network, inputs, lambda y: y.sum(dim=1)) is None:
        assumptions.fail(Assumption.LAYERWISE, "they need each weight used once, in its own layer.")


def _count_actions(learner: LoopLearner) -> None:
    outputs, rows = learner.objective.actions, np.flatnonzero(learner.data.usable)[:4096]
    if (
        outputs >= 10
        and len(rows) >= 20
        and 5 * (taken := learner.objective.columns(rows).max() + 1) <= outputs
    ):
        learner.notes.caution(
            "actions",
            f"the model's {outputs} outputs are read as the values of as many actions, but only "
            f"the first {taken} were ever taken. For a distribution, give `atoms` or `quantiles`.",
        )


@torch.no_grad()
def _find_features(learner: LoopLearner, assumptions: Assumptions, inputs: Tensor) -> None:
    try:
        layers = learner.network.activations(inputs).layers
    except NoFeatures as reason:
        why = f"{reason} Give `features`, the name of the submodule whose output they are."
        assumptions.fail(Assumption.FEATURES, why)
        return
    if not layers:
        assumptions.fail(Assumption.UNITS, UNKNOWN_UNITS)


def _try_a_copy(learner: LoopLearner, assumptions: Assumptions, inputs: Tensor) -> None:
    twin = copy.deepcopy(learner.network)
    outputs, weights = twin(inputs), list(twin.parameters())
    if not outputs.requires_grad or any(
        pull is None for pull in torch.autograd.grad(outputs.sum(), weights, allow_unused=True)
    ):
        why = "the model keeps a weight outside its modules, so it cannot be run with others."
        assumptions.fail(Assumption.COPY, why)
    elif assumptions.in_use(Assumption.REDRAW):
        twin.draw(learner.run.seed + 1)
        first = [weight.detach().clone() for weight in weights]
        twin.draw(learner.run.seed + 2)
        if any(a.dim() > 1 and torch.equal(a, b) for a, b in zip(first, weights, strict=True)):
            why = "a layer has no `reset_parameters` to draw the random network with."
            assumptions.fail(Assumption.REDRAW, why)


def is_weight(value: object) -> bool:
    return isinstance(value, nn.Parameter) and value.requires_grad


@torch.no_grad()
def matters(learner: LoopLearner, earlier: Contents, rows: np.ndarray) -> bool:
    """Whether the outputs would differ with these earlier values in place of the present ones."""
    if not (changed := slots.changed(earlier)):
        return False
    inputs = learner.data.inputs(rows)
    outputs = learner.network(inputs)
    with slots.swapped(slots.cloned(changed)):
        return not _agree(outputs, learner.network(inputs))


def unlearnt(learner: LoopLearner) -> Contents:
    """What is neither a weight nor a statistic of batch normalisation: noise, for one."""
    return {
        slot: value
        for slot, value in learner.network.rest().items()
        if not is_weight(value) and not isinstance(slot.layer, nn.modules.batchnorm._NormBase)
    }
