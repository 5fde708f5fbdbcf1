"""`check` says where the pipeline's rank or dormant share would miss part of a plug-in network."""

import pytest

from project import ROOT
from tdlens.params import load_params
from tdlens.project.trial import try_out

NETWORKS = """
from torch import nn
from torch.nn import functional as F


class Modules(nn.Module):
    def __init__(self, shape, outputs):
        super().__init__()
        self.patches, self.bend = nn.Conv2d(4, 3, 42, 42), nn.ReLU()
        self.hidden, self.head = nn.Linear(12, 5), nn.Linear(5, outputs)

    def below(self, x):
        return self.bend(self.patches(x)).flatten(1)

    def forward(self, x):
        return self.head(F.relu(self.hidden(self.below(x))))


class Functions(Modules):
    def below(self, x):
        return F.relu(self.patches(x)).flatten(1)


class Duelling(Modules):
    def __init__(self, shape, outputs):
        super().__init__(shape, outputs)
        self.value = nn.Sequential(nn.Linear(12, 2), nn.ReLU(), nn.Linear(2, 1))

    def forward(self, x):
        return self.value(self.below(x)) + super().forward(x)
"""


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Modules", []),
        ("Functions", ["counts only 5 of its 8 units"]),
        ("Duelling", ["from 7 features, but rank is measured on only the 5"]),
    ],
)
def test_units_that_would_be_missed_are_named(plugged, name, words):
    (plugged / "stages/plugins/shapes.py").write_text(NETWORKS)
    params = load_params(ROOT / "params.yaml") | {"studies": ["rank"]}
    params["sizes"]["quick"]["studies"]["rank"] = [{"network": f"plugins.shapes:{name}"}]
    found = try_out(params)
    assert len(found) == len(words)
    assert all(word in warning for word, warning in zip(words, found, strict=True))
