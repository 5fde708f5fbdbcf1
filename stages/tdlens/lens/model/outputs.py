"""What a model's outputs are, from one trial pass: whose they are, and how they are arranged."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from tdlens.errors import UserError
from tdlens.lens.model import slots
from tdlens.lens.model.heads import Categorical, Head
from tdlens.lens.model.layout import Trial
from tdlens.lens.model.network import LoopNetwork


def trial_pass(network: LoopNetwork, inputs: Any, critic_given: bool) -> Trial:
    """It runs on copies of the model's state."""
    entered: dict[nn.Module, Any] = {}
    with ExitStack() as stack:
        stack.enter_context(slots.swapped(slots.cloned(slots.without_weights(network.rest()))))
        for layer in network.layers:
            if not layer._modules and not isinstance(layer, torch.jit.ScriptModule):
                hook = layer.register_forward_pre_hook(
                    lambda one, given: entered.update({one: given})
                )
                stack.enter_context(hook)
        parts = network.critics(inputs)
    ambiguous = network.critics.joint or not isinstance(inputs, tuple)
    if network.index >= len(parts) or (len(parts) > 1 and ambiguous and not critic_given):
        raise UserError(
            f"The model gives {len(parts)} outputs of one shape. If each is a critic's, choose "
            f"one with `critic`, from 0 to {len(parts) - 1}. If they form a distribution, give "
            "`atoms` or `quantiles`. Otherwise pass the method that gives the values."
        )
    return Trial(parts[network.index], entered)


def arrange(head: Head, outputs: Tensor, shape: tuple[int, ...], with_actions: bool) -> int:
    """Tells the head how to read outputs that came as [n, *shape]. Returns how many actions."""
    each = head.shape[0] if head.shape else 1
    actions, spare = divmod(outputs.shape[1], each)
    if spare or (actions > 1 and with_actions):
        raise UserError(
            f"The model gives {outputs.shape[1]} numbers a state, which is not {each} for each "
            "action that it has a value for."
        )
    head.actions_last = bool(head.shape) and shape == (each, actions) and each != actions
    if isinstance(head, Categorical):
        raw = head.by_action(outputs.detach())
        # A floor under each probability leaves their sum a little over 1.
        head.normalised = bool((raw >= 0).all() and ((raw.sum(dim=-1) - 1).abs() < 0.1).all())
    return actions
