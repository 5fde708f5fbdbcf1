"""Plug-ins that behave on a CPU, and may not on a GPU."""

import polars as pl
import torch
from torch import nn

import tdlens


class Hoarder(tdlens.Probe):
    """Keeps each update's tensors, and reads them only at the end."""

    kept = ()

    def after(self, update, batch, result):
        self.kept += ((result.loss, result.before, result.after),)

    def traces(self):
        rows = [[float(tensor.sum()) for tensor in tensors] for tensors in self.kept]
        return {"kept": pl.DataFrame(rows, ["loss", "before", "after"], orient="row")}


def pooled(shape, outputs):
    layers = nn.Linear(shape[0], 25), nn.Unflatten(1, (1, 5, 5)), nn.AdaptiveAvgPool2d(2)
    return nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(4, outputs))


def normalised(shape, outputs):
    layers = nn.Linear(shape[0], 8, bias=False), nn.BatchNorm1d(8), nn.ReLU()
    return nn.Sequential(*layers, nn.Linear(8, outputs))


class Recurrent(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.cell, self.head = nn.GRU(1, 6, batch_first=True), nn.Linear(6, outputs)

    def forward(self, x):
        return self.head(self.cell(x.unsqueeze(2))[1][0])


class Stranded(tdlens.Bootstrapped):
    """Its tensor stays on the host."""

    def loss(self, outputs, columns, targets):
        return super().loss(outputs, columns, targets) * torch.ones(len(targets))
