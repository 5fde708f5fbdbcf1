"""Objectives that a user might write for Double DQN or a soft target, and odd optimisers."""

import numpy as np
import torch

import tdlens


class Averaging(tdlens.Bootstrapped):
    """Through `.data`, which torch's version counters do not see."""

    def refresh(self, network):
        for own, new in zip(self.frozen.network.parameters(), network.parameters(), strict=True):
            own.data.mul_(0.7).add_(new.data, alpha=0.3)


class Double(tdlens.Bootstrapped):
    reads_online = True

    def next_values(self, rows):
        later = self.data.after(rows)
        best = self.online.values(later).argmax(axis=1)
        return self.frozen.values(later)[np.arange(len(rows)), best]


class Undeclared(Double):
    reads_online = False


class Keeping(tdlens.Bootstrapped):
    """Double DQN from the network that `attach` is handed."""

    def attach(self, network):
        super().attach(network)
        self.online = network

    @torch.no_grad()
    def next_values(self, rows):
        later = self.data.after(rows)
        best = self.online(self.data.inputs(later)).argmax(dim=1).numpy()
        return self.frozen.values(later)[np.arange(len(rows)), best]


def two_rates(weights, names, lr):
    head = [weight for weight, name in zip(weights, names, strict=True) if name.startswith("head")]
    return [torch.optim.SGD(weights[:-2], lr), torch.optim.SGD(head, 3 * lr)]


def overlapping(weights, lr):
    return [torch.optim.SGD(weights, lr), torch.optim.SGD(weights[:1], lr)]
