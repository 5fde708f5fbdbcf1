"""The plain definitions, with the weights of their fast twins."""

import cv2
import numpy as np
import torch
from torch import nn

from tdlens.learning.networks import textbook


def pixels(name, stacks):
    """Stacks [B, 4, 84, 84] of bytes, as the textbook network reads them."""
    if name == "small":
        shrunk = [cv2.resize(f, (75, 75), interpolation=cv2.INTER_AREA) for s in stacks for f in s]
        stacks = np.reshape(shrunk, (-1, 4, 75, 75))
    return torch.from_numpy(stacks).float() / 255


@torch.no_grad()
def twin(name, network):
    """The textbook network, with the same weights."""
    inputs, norm = network.layers[0].weight.shape[1:], isinstance(network.norm, nn.LayerNorm)
    twin = textbook(inputs, network.head.out_features, name, norm)
    weights = [layer.weight for layer in (*network.layers, network.hidden)]
    if name != "mlp":
        # Ours have their channels last, and a first kernel of 8×8 lies in cells of 4×4.
        if name != "small":
            weights[0] = weights[0].view(32, 2, 2, 4, 4, 4).permute(0, 3, 1, 4, 2, 5)
        for place, layer in enumerate(network.layers[:-1], start=1):
            weights[place] = weights[place].view(64, -1, len(layer.bias)).mT
        weights[-1] = weights[-1].view(len(weights[-1]), -1, 64).mT
    theirs = [layer for layer in twin if isinstance(layer, nn.Conv2d | nn.Linear)]
    ours = [*network.layers, network.hidden, network.head]
    for layer, own, weight in zip(theirs, ours, [*weights, network.head.weight], strict=True):
        layer.weight.copy_(weight.reshape(layer.weight.shape))
        layer.bias.copy_(own.bias)
    return twin


def optimizer(name, weights, lr, l2):
    if name == "adam":
        return torch.optim.Adam(weights, lr, weight_decay=l2)
    if name == "rmsprop":
        return torch.optim.RMSprop(weights, lr, alpha=0.99, eps=1e-8, weight_decay=l2)
    return torch.optim.SGD(weights, lr, momentum=0.9 * (name == "momentum"), weight_decay=l2)
