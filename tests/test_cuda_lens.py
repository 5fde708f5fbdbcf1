"""A Lens around a loop on the GPU gives the traces that it gives around that loop on the CPU."""

import contextlib
import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import tdlens
from devices import gpu
from loops import FEW, GAMMA, STEPS, UNREMARKED, descend, mlp, walk
from support import weights
from twin_jobs import CPU, assert_agree, table_numbers

pytestmark = UNREMARKED
FIELDS = ("states", "actions", "rewards", "next_states", "terminated")
PROBES = FEW | {"gain_period": 2, "lasting_lag": 2, "feature_states": 32, "fixed_states": 16}
PROBES |= {"capacity_probes": 1, "capacity_steps": 2}


def _squared(device):
    return lambda predictions, targets: (predictions - targets).square()


def _asymmetric(device):
    """It holds a tensor on the device, as a quantile loss holds its levels."""
    slopes = torch.tensor([0.25, 0.75], device=device)
    return lambda q, y: slopes[(q < y).long()] * (q - y).square()


def _convolution():
    return nn.Sequential(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 3, 2), nn.ReLU(), nn.Flatten(),
                         nn.Linear(9, 2))  # fmt: skip


class Memory(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.head = nn.LSTM(2, 5, batch_first=True), nn.Linear(5, 2)

    def forward(self, x):
        sequence, _ = self.cell(x.view(-1, 2, 2))
        return self.head(sequence[:, -1])


class Dqn:
    """Q-learning on `walk`, whose model and minibatches are on the device."""

    def __init__(self, device, make=mlp, loss=_squared):
        episodes = walk()
        self.arrays = [torch.as_tensor(getattr(episodes, name)).to(device) for name in FIELDS]
        self.model, self.loss, self.device = make().to(device), loss(device), device
        self.frozen = copy.deepcopy(self.model)
        self.optimizer = torch.optim.SGD(self.model.parameters(), 0.05, momentum=0.5)

    def lens(self, folder, storage="device", **options):
        arrays = self.arrays if storage == "device" else [a.cpu().numpy() for a in self.arrays]
        data = tdlens.Episodes(*arrays)
        if storage == "buffer":
            names = ("observations", "actions", "rewards", "next_observations", "dones")
            columns = {name: array[:, None] for name, array in zip(names, arrays, strict=True)}
            data = SimpleNamespace(**columns, pos=0, full=True)
        options = PROBES | {"target": self.frozen, "folder": folder} | options
        return tdlens.Lens(self.model, self.optimizer, data, **options)

    def train(self, lens, updates):
        for update in updates:
            drawn = np.random.default_rng(update).integers(STEPS, size=8)
            rows = torch.as_tensor(drawn, device=self.device)
            states, actions, rewards, later, ended = (array[rows] for array in self.arrays)
            with lens.update(rows) if lens else contextlib.nullcontext():
                with torch.no_grad():
                    wanted = rewards + GAMMA * ~ended * self.frozen(later).amax(dim=1)
                values = self.model(states).gather(1, actions[:, None])[:, 0]
                descend(self.optimizer, self.loss(values, wanted).mean())
        return lens


def _assert_follows_the_cpu(traces_on, tmp_path, needed=("gain", "delta", "features")):
    """`traces_on` takes a device and a folder."""
    wanted = traces_on(CPU, tmp_path / "cpu")
    with gpu(claimed=False) as card:
        found = traces_on(card.device, tmp_path / "gpu")
    assert all(len(wanted[name]) for name in needed)
    assert_agree(table_numbers(found), table_numbers(wanted))


@pytest.mark.parametrize(
    ("make", "storage"),
    [(mlp, "device"), (mlp, "host"), (mlp, "buffer"), (_convolution, "device")],
)
def test_a_lens_follows_the_cpu(make, storage, tmp_path):
    def traces_on(device, folder):
        loop = Dqn(device, make)
        lens = loop.lens(folder, storage, gradient_pairs=8, gradient_centres=2)
        return loop.train(lens, range(4)).traces()

    _assert_follows_the_cpu(traces_on, tmp_path)


def test_a_loss_may_hold_a_tensor_on_the_device(tmp_path):
    def traces_on(device, folder):
        loop = Dqn(device, loss=_asymmetric)
        return loop.train(loop.lens(folder, loss=loop.loss), range(6)).traces()

    _assert_follows_the_cpu(traces_on, tmp_path)


def test_a_recurrent_model_is_probed(tmp_path):
    def traces_on(device, folder):
        loop = Dqn(device, Memory)
        return loop.train(loop.lens(folder), range(4)).traces()

    _assert_follows_the_cpu(traces_on, tmp_path, ("gain", "interference"))


def test_a_restart_follows_the_cpu(tmp_path):
    def traces_on(device, folder):
        loop = Dqn(device)
        loop.train(loop.lens(folder), range(4)).save()
        return loop.train(loop.lens(folder, resume=True), range(4, 8)).traces()

    _assert_follows_the_cpu(traces_on, tmp_path)


@pytest.mark.parametrize(
    "head",
    [lambda device: {"atoms": torch.linspace(-2, 2, 5, device=device)}, lambda _: {"quantiles": 5}],
    ids=["atoms", "quantiles"],
)
@pytest.mark.parametrize("stepped", [False, True])
def test_a_snapshot_of_a_distribution_follows_the_cpu(head, stepped, tmp_path):
    def traces_on(device, folder):
        loop = Dqn(device, lambda: mlp(outputs=10))
        optimizer = [loop.optimizer] if stepped else []
        data = tdlens.Episodes(*loop.arrays)
        found = tdlens.snapshot(loop.model, data, *optimizer, trials=2, batch_size=4, window=2,
                                interference_samples=6, **head(device))  # fmt: skip
        return {name: found[name] for name in ("gain", "features", "interference")}

    _assert_follows_the_cpu(traces_on, tmp_path, ("gain",))


def test_a_lens_leaves_training_and_the_gpus_generator_as_they_are(tmp_path):
    def noisy():
        return nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.3), nn.ReLU(), nn.Linear(8, 2))

    def sampled(states):
        return F.gumbel_softmax(loop.frozen(states)).argmax(dim=1)

    ends = []
    with gpu() as card:
        for folder in (None, tmp_path):
            loop = Dqn(card.device, noisy)
            loop.train(folder and loop.lens(folder, policy=sampled), range(6))
            ends.append((weights(loop.model), torch.cuda.get_rng_state()))
    assert all(map(torch.equal, *ends))


@pytest.mark.slow
def test_the_callback_follows_the_cpu(tmp_path):
    from stable_baselines3 import DQN

    from tdlens.sb3 import LensCallback

    def traces_on(device, folder):
        options = {"learning_starts": 40, "train_freq": 2, "batch_size": 8, "buffer_size": 100}
        agent = DQN("MlpPolicy", "CartPole-v1", seed=0, device=device, **options)
        few = {key: value for key, value in PROBES.items() if key != "gamma"}
        agent.learn(56, LensCallback(folder, **few))
        names = ("gain", "delta", "features")
        return {name: tdlens.load_traces(folder, name).drop("run", "arm") for name in names}

    _assert_follows_the_cpu(traces_on, tmp_path)
