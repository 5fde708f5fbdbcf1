"""Write an archive of a Lens's folder, as a release leaves it.

    PYTHONPATH=<a checkout of the release>/stages python tests/released/make_lens.py <archive>

The run stops at update 6 of 8. Beside its folder lie its data, its checkpoints at updates 4 and 6,
and in `expected.json` the traces that the release gave.
"""

import copy
import json
import sys
import tarfile
import tempfile
from pathlib import Path

import torch
from torch import nn

import tdlens

OPTIONS = {"updates": 8, "gamma": 0.5, "window": 2, "single_after": 0, "phases": 4}
OPTIONS |= {"feature_probes": 4, "feature_states": 50}


def network():
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2))


def train(lens, model, frozen, optimizer, arrays, updates):
    for update in updates:
        rows = (5 * update + torch.arange(0, 60, 15)) % 60
        states, actions, rewards, later, ends, _ = (array[rows] for array in arrays)
        with lens.update(rows):
            wanted = rewards + 0.5 * ~ends * frozen(later).amax(dim=1).detach()
            optimizer.zero_grad()
            (model(states)[range(4), actions] - wanted).square().mean().backward()
            optimizer.step()


def main(home):
    torch.manual_seed(0)
    path, ends = torch.randn(61, 4), torch.arange(60) % 30 == 29
    arrays = [path[:-1], torch.randint(2, (60,)), torch.randn(60), path[1:], ends, ends & False]
    frozen = copy.deepcopy(model := network())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    episodes = tdlens.Episodes(*arrays)
    lens = tdlens.Lens(model, optimizer, episodes, target=frozen, folder=home / "run", **OPTIONS)
    kept = {"arrays": arrays, "frozen": frozen.state_dict()}
    for first, last in ((0, 4), (4, 6)):
        train(lens, model, frozen, optimizer, arrays, range(first, last))
        kept[last] = copy.deepcopy([model.state_dict(), optimizer.state_dict()])
    lens.save()
    torch.save(kept, home / "loop.pt")
    traces = {name: table.to_dict(as_series=False) for name, table in lens.traces().items()}
    (home / "expected.json").write_text(json.dumps(traces))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
        with tarfile.open(sys.argv[1], "w:xz") as file:
            file.add(scratch, ".")
