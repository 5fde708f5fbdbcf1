"""Δ, rank, distance and gradient cosines."""

import copy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from torch.testing import assert_close

from support import NO_PROBES, dataset, fitting, traces, trained, vectors
from tdlens.learning.gradients import gradient_gram
from tdlens.learning.models import evaluate, singular_values
from tdlens.measures import rank
from tdlens.probes.delta import EDGES


def _predictions(network, data, columns):
    return evaluate(network, data.frames, data.stacks).numpy()[np.arange(len(columns)), columns]


@pytest.mark.parametrize("objective", ["q_learning", "random_labels"])
def test_delta_against_a_dictionary(objective):
    data = vectors()
    loop = fitting(data, 300, objective=objective, lr=1e-3, phases=2, **NO_PROBES | {"delta": True})
    learner, last, deltas, ages = loop.training.learner, {}, [[], []], []
    columns = learner.objective.columns(np.arange(data.capacity))

    def predictions(rows):
        """On the minibatch itself, since a value's last bit depends on the batch that it is in."""
        return evaluate(learner.network, data, rows).numpy()[range(len(rows)), columns[rows]]

    for update, rows in enumerate(loop.draw(300)):
        if update == 200:
            data.serial[:10] += 1000
            last = {row: visit for row, visit in last.items() if row >= 10}
        now = zip(rows, predictions(rows), strict=True)
        deltas[update // 150] += [value - last[row][0] for row, value in now if row in last]
        ages += [update - last[row][1] for row in rows if row in last]
        loop.training.step(*learner.batches(rows[None]))
        last |= {row: (value, update) for row, value in zip(rows, predictions(rows), strict=True)}
    measured = traces(loop.training)
    assert measured["delta_sums"]["revisits"].to_list() == [len(phase) for phase in deltas]
    assert_allclose(measured["delta_sums"]["delta"], [sum(phase) for phase in deltas], 1e-5, 1e-2)
    counts = measured["delta"].filter(update=300)["count"].to_numpy()
    assert counts.tolist() == np.histogram(deltas[1], EDGES)[0].tolist()
    by_age = measured["delta_by_age"].group_by("age").sum().sort("age")["count"]
    assert by_age.to_list() == [n for n in np.bincount(np.log2(ages).astype(int)) if n]


def _with_spectrum(values, rows=300):
    rng = np.random.default_rng(0)
    left, right = (np.linalg.qr(rng.normal(size=(n, len(values)))).Q for n in (rows, len(values)))
    return singular_values(left * values @ right)


@pytest.mark.parametrize(
    ("values", "srank", "lyle", "entropy"),
    [
        ([1.0] * 100, 99, 100, 100),
        ([5.0] + [0] * 9, 1, 1, 1),
        ([2.0, 1, 1], 3, 3, 2**1.5),
        ([98.5, 1, 0.4, 0.1], 2, 3, 1.0940),
        ([0.0] * 10, 0, 0, 0),
    ],
)
def test_ranks_of_known_spectra(values, srank, lyle, entropy):
    spectrum = _with_spectrum(values)
    assert rank.srank(spectrum) == srank
    assert rank.lyle_rank(spectrum, 300) == lyle
    assert rank.entropy_rank(spectrum) == pytest.approx(entropy, rel=1e-3)


def test_the_singular_ratio():
    assert rank.singular_ratio(np.arange(20.0, 0, -1)) == 20 / 17
    assert np.isnan(rank.singular_ratio(np.zeros(20)))


def test_leaky_units_count_as_dormant():
    biases = torch.tensor([-1.0] * 3 + [1.0] * 7)
    assert rank.dormant(torch.nn.functional.leaky_relu(biases, 0.01).abs().numpy()).mean() == 0.3


def test_the_feature_probe_on_every_state():
    data = vectors()
    training = trained(data, 20, lr=0.01, **NO_PROBES | {"feature_probes": 2, "snapshot_update": 3})
    network, rows = training.learner.network, np.flatnonzero(data.usable)
    phi = evaluate(network.features, data.frames, data.stacks).double().numpy()
    values, measured = np.linalg.svdvals(phi[rows]), traces(training)
    assert measured["features"]["update"].to_list() == [0, 3, 10, 20]
    final, activity = measured["features"].row(-1, named=True), np.abs(phi[rows]).mean(axis=0)
    assert final["srank"] == 1 + (np.cumsum(values) < 0.99 * values.sum()).sum()
    assert final["dr3"] == pytest.approx((phi[rows] * phi[rows + 1]).sum(axis=1).mean(), rel=1e-5)
    assert final["dormant_last"] == (activity <= 0.025 * activity.mean()).mean() > 0
    spectrum = measured["spectrum"].filter(update=20, matrix="weights")["value"]
    assert_allclose(spectrum, np.linalg.svdvals(network.hidden.weight.detach()), atol=1e-5)


def test_gain_by_distance_against_a_loop():
    data = vectors()
    loop = fitting(data, 1, objective="mc", lr=0.01, distance_period=1, **NO_PROBES)
    learner, batch = loop.training.learner, loop.draw(1)
    old = copy.deepcopy(learner.network)
    loop.training.step(*learner.batches(batch))
    rows = np.setdiff1d(np.flatnonzero(data.usable), batch)
    before, after = (_predictions(network, data, data.action) for network in (old, learner.network))
    targets = learner.objective.td_targets(rows)
    gains = (before[rows] - targets) ** 2 - (after[rows] - targets) ** 2
    phi = evaluate(old.features, data.frames, data.stacks)
    metrics = {
        "ram": lambda i, j: np.abs(data.ram[i, :8].astype(int) - data.ram[j, :8]).sum(),
        "value": lambda i, j: abs(before[i] - before[j]),
        "feature": lambda i, j: 1 - torch.cosine_similarity(phi[i], phi[j], dim=0).item(),
    }
    for metric, between in metrics.items():
        nearest = np.array([min(between(row, used) for used in batch[0]) for row in rows])
        bins = traces(loop.training)["distance"].filter(metric=metric)
        assert bins["count"].sum() == len(rows)
        for low, high, gain in bins.select("low", "high", "gain").rows():
            assert gain == pytest.approx(
                gains[(low <= nearest) & (nearest < high)].mean(), abs=1e-5
            )


@pytest.mark.parametrize(("name", "layer_norm"), [("small", True), ("paper", False)])
def test_gradient_products_against_whole_gradients(name, layer_norm):
    data = dataset(network=name)
    network = fitting(data, 1, network=name, layer_norm=layer_norm).training.learner.network
    inputs, parameters = data.frames.inputs(data.stacks[3:7]), list(network.parameters())

    def losses(outputs):
        return (outputs[:, 1] - 0.1) ** 2

    whole = [torch.autograd.grad(losses(network(x[None])).sum(), parameters) for x in inputs]
    flat = torch.stack([torch.cat([part.flatten() for part in parts]) for parts in whole]).double()
    assert_close(gradient_gram(network, inputs, losses), flat @ flat.T, rtol=1e-3, atol=1e-5)


def test_cosine_traces():
    settings = {"gradient_pairs": 100, "gradient_centres": 20, "window": 4}
    measured = traces(trained(vectors(), 5, **NO_PROBES | settings))
    assert measured["cosine_pairs"]["count"].sum() == 100
    assert measured["cosine_by_offset"].filter(offset=0).row(0) == (0, pytest.approx(1), 20)
    assert measured["cosine_by_offset"]["count"].min() < 20


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_gradient_pairs_need_no_more_memory_as_they_grow():
    script = """
from support import *
for pairs in (64, 640):
    settings = NO_PROBES | {"network": "paper", "gradient_pairs": pairs, "gradient_centres": 1}
    traces(trained(dataset(network="paper"), 1, **settings))
    print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parent)
    few, many = (int(kilobytes) * 1024 for kilobytes in output.split())
    assert many < 1.5e9
    assert many - few < 0.2e9
