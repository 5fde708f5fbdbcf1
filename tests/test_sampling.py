"""Sampled probes against full ones, on the same updates."""

import numpy as np
import polars as pl
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from support import ALL_PROBES, NO_PROBES, dataset, fitting, traces, trained, vectors, weights
from tdlens.probes.delta import Delta
from tdlens.probes.gain import Gain
from tdlens.probes.registry import Probes
from tdlens.probes.settings import Probing

SAMPLED = {"gain_samples": 2, "gain_stride": 3, "delta_states": 0.5}


def _watched(loop, probes):
    loop.training.probes = Probes([loop.training.loss, *probes])
    while not loop.training.over:
        loop.advance()


@pytest.fixture
def exact_products(monkeypatch):
    """On some processors, a row's float32 product is rounded by how many rows are beside it. Where
    nothing is sampled, that would be the only difference, and look like a bias."""
    linear = torch.nn.functional.linear

    def in_double(*tensors):
        return linear(*(None if one is None else one.double() for one in tensors)).float()

    monkeypatch.setattr(torch.nn.functional, "linear", in_double)


def _assert_unbiased(sums, counts, wanted):
    residuals = sums - wanted * counts
    errors = residuals.std(axis=0) / np.sqrt(len(sums))
    assert (np.abs(residuals.mean(axis=0)) <= 4 * errors + 1e-6).all()
    # The check could tell: most gains are far more than that from 0.
    assert np.median(np.abs(wanted) * counts.mean(axis=0) / (errors + 1e-12)) > 6


@pytest.mark.parametrize(
    ("window", "sampling"),
    [
        (4, {"gain_samples": 2}),
        (4, {"gain_stride": 3}),
        (4, {"gain_samples": 2, "gain_stride": 3}),
        (14, {"gain_stride": 2, "far_stride": 7}),
    ],
)
def test_sampled_gain_has_the_full_gains_expectation(window, sampling, exact_products):
    loop, draws = fitting(vectors((30, 25)), 5, lr=1e-2, **NO_PROBES), 600
    settings = {"gain_period": 1, "window": window, "single_after": 0}
    full, *sampled = probes = [
        Gain(loop.training.learner, Probing(**settings, **more), 1)
        for more in ({}, *[sampling] * draws)
    ]
    for seed, probe in enumerate(probes):
        probe.seed, probe.times = seed, {5: 0}
    _watched(loop, probes)

    # A run's gain is its summed gains over its summed counts. The baseline is drawn in both.
    sums, counts = (
        np.stack([getattr(probe, name)[0, ..., :-1] for probe in sampled])
        for name in ("gains", "counts")
    )
    wanted = full.gains[0, ..., :-1] / full.counts[0, ..., :-1]
    _assert_unbiased(sums, counts, wanted)
    assert counts.sum() < 0.5 * draws * full.counts[0, ..., :-1].sum()
    # The real step's gain on its own minibatch is never sampled.
    own = np.tile(full.gains[0, 0, :, window], (draws, 1))
    assert_allclose(sums[:, 0, :, window], own, atol=1e-5)


def test_a_stride_leaves_out_trial_steps_and_nothing_else():
    settings = NO_PROBES | {"gain_period": 2, "window": 2, "single_after": 0}
    full, some = (
        traces(trained(vectors(), 12, **settings, single_stride=stride))["gain"]
        for stride in (1, 3)
    )
    kept = full["update"].unique().sort()[::3].to_list()
    wanted = full.filter((pl.col("estimator") == "step") | pl.col("update").is_in(kept))
    assert len(kept) == 2 and len(some) < len(full) and some.equals(wanted)


def test_sampling_keeps_the_expectation_of_the_baseline_and_the_factors():
    loop, draws = fitting(vectors((30, 25)), 5, lr=1e-2, **NO_PROBES), 600
    settings = {"gain_period": 1, "window": 4, "single_after": 0}
    sampling = {"gain_samples": 2, "gain_stride": 3, "baseline_samples": 8}
    # The baseline is always drawn, so the full probes take many more draws than the others.
    probes = [
        Gain(loop.training.learner, Probing(**settings, **more), 1)
        for more in (*[{"baseline_samples": 1000}] * 20, *[sampling] * draws)
    ]
    for seed, probe in enumerate(probes):
        probe.seed, probe.times = seed, {5: 0}
    _watched(loop, probes)

    for cells in (
        lambda p: (p.gains[0, ..., -1], p.counts[0, ..., -1]),
        lambda p: (p.factors[0], p.counts[0, :, 0, :-1]),
        lambda p: (p.same_output[0], p.counts[0, 1, 0]),
    ):
        sums, counts = map(np.stack, zip(*map(cells, probes), strict=True))
        wanted = sums[:20].sum(axis=0) / counts[:20].sum(axis=0)
        _assert_unbiased(sums[20:], counts[20:], wanted)


def test_near_and_far_offsets_are_each_scored_at_their_own_stride():
    learner = fitting(vectors(), 1, **NO_PROBES).training.learner
    chosen = Gain(learner, Probing(gain_stride=2, far_stride=10), 1)._chosen_offsets(20, 1)
    assert chosen.sum(axis=0).tolist() == [2] * 20 + [10] * 10 + [20] + [10] * 10 + [2] * 20


@pytest.mark.parametrize("look_back", [True, False])
def test_delta_on_shares_of_the_states_adds_up_to_the_whole(look_back):
    loop = fitting(vectors(), 200, lr=1e-3, **NO_PROBES)
    learner = loop.training.learner
    halves = [Delta(learner, Probing(phases=2, delta_states=0.5), 200) for _ in range(2)]
    halves[1]._followed = ~halves[0]._followed
    learner.look_back = look_back
    _watched(loop, halves)

    loop = fitting(vectors(), 200, lr=1e-3, **NO_PROBES)
    loop.training.learner.look_back = True
    _watched(loop, [whole := Delta(loop.training.learner, Probing(phases=2), 200)])
    assert all(0.3 < half.samples.sum() / whole.samples.sum() < 0.7 for half in halves)
    assert_array_equal(sum(half.by_age.sum(dim=1) for half in halves), whole.by_age.sum(dim=1))
    assert_allclose(sum(half.moments for half in halves), whole.moments, 1e-4, 1e-4)


def test_each_state_has_the_same_chance_to_be_followed():
    def followed(seed):
        learner = fitting(vectors(), 1, seed=seed, **NO_PROBES).training.learner
        return Delta(learner, Probing(delta_states=0.25), 1)._followed

    shares = np.mean([followed(seed) for seed in range(300)], axis=0)
    assert shares == pytest.approx(0.25, abs=4 * np.sqrt(0.25 * 0.75 / 300))


def test_sampled_probes_leave_training_bit_identical():
    bare, probed = (trained(dataset(), 17, **p) for p in (NO_PROBES, ALL_PROBES | SAMPLED))
    assert torch.equal(weights(bare.learner.network), weights(probed.learner.network))
    assert 0 < probed.probes.traces()["delta_sums"]["samples"].sum() < 17 * 8
