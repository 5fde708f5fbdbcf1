"""Textbook networks: the slow twins of the tuned ones."""

import cv2
import numpy as np
import torch
from torch import nn

CONVOLUTIONS = {
    "paper": [(4, 32, 8, 4, 4), (32, 64, 4, 2, 2), (64, 64, 3, 1, 1)],
    "nature": [(4, 32, 8, 4, 0), (32, 64, 4, 2, 0), (64, 64, 3, 1, 0)],
    "small": [(4, 32, 5, 5, 0), (32, 64, 5, 5, 0)],
}


def pixels(name, stacks):
    """Stacks [B, 4, 84, 84] of bytes, as the textbook network reads them."""
    if name == "small":
        shrunk = [cv2.resize(f, (75, 75), interpolation=cv2.INTER_AREA) for s in stacks for f in s]
        stacks = np.reshape(shrunk, (-1, 4, 75, 75))
    return torch.from_numpy(stacks).float() / 255


@torch.no_grad()
def twin(name, network):
    """An NCHW `nn.Sequential` with the same weights."""
    layers = []
    for place, (shape, ours) in enumerate(zip(CONVOLUTIONS[name], network.layers, strict=True)):
        layer, weight = nn.Conv2d(*shape), ours.weight
        if name == "small":
            weight = weight.view(64, 5, 5, 32).permute(0, 3, 1, 2) if place else weight
        elif place:
            weight = weight.permute(0, 3, 1, 2)
        else:
            weight = weight.view(32, 2, 2, 4, 4, 4).permute(0, 3, 1, 4, 2, 5)
        layer.weight.copy_(weight.reshape(layer.weight.shape))
        layer.bias.copy_(ours.bias)
        layers += [layer, nn.LeakyReLU(0.01)]
    hidden, head = (
        nn.Linear(o.in_features, o.out_features) for o in (network.hidden, network.head)
    )
    hidden.weight.copy_(network.hidden.weight.view(hidden.out_features, -1, 64).mT.flatten(1))
    hidden.bias.copy_(network.hidden.bias)
    head.load_state_dict(network.head.state_dict())
    return nn.Sequential(*layers, nn.Flatten(), hidden, nn.LeakyReLU(0.01), head)


def optimizer(name, weights, lr, l2):
    if name == "adam":
        return torch.optim.Adam(weights, lr, weight_decay=l2)
    if name == "rmsprop":
        return torch.optim.RMSprop(weights, lr, alpha=0.99, eps=1e-8, weight_decay=l2)
    return torch.optim.SGD(weights, lr, momentum=0.9 * (name == "momentum"), weight_decay=l2)
