"""How often a verdict is false, by seeded simulation.

With 20,000 trials a rate of 5% is measured to within 0.5%, at three standard errors.
"""

import numpy as np
import polars as pl
import pytest

from tdlens.report.stats.effects import Effect
from tdlens.report.stats.intervals import band, estimate
from tdlens.report.stats.verdicts import Claim, above, below, beyond, judge_effect, within

TRIALS = 20_000
FIVE_PERCENT = 0.055


def _gamma(rng, size, skewness):
    shape = 4 / skewness**2
    return (rng.gamma(shape, size=size) - shape) / np.sqrt(shape)


def _paired(draw):
    """Two identical arms."""
    return lambda rng, size: draw(rng, size) - draw(rng, size)


def _collapses(rng, size):
    """One run in five scores far less."""
    return rng.normal(size=size) - 20 * ((rng.random(size) < 0.2) - 0.2)


def _exponential(rng, size):
    return rng.exponential(size=size) - 1


NOISES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "heavy tails": lambda rng, size: rng.standard_t(3, size),
    "skewness 1.4": lambda rng, size: _gamma(rng, size, 1.4),
    "identical lognormal arms": _paired(lambda rng, size: rng.lognormal(size=size)),
    "identical arms that collapse": _paired(_collapses),
    "exponential arms, one twice as noisy": lambda rng, size: (
        2 * _exponential(rng, size) - _exponential(rng, size)
    ),
}
DESIGNS = {
    **{f"{seeds} seeds": [range(seeds)] for seeds in range(3, 11)},
    **{f"3 games, {seeds} seeds": [range(seeds)] * 3 for seeds in (3, 5, 10)},
    "5 and 2": [range(5), range(2)],
    "10 and 3": [range(10), range(3)],
    "5, 5 and 4": [range(5), range(5), range(4)],
    "seeds of their own": [range(3), range(3, 6), range(6, 9)],
    "overlapping": [range(3), range(1, 4)],
}
"""Each game's seeds."""


def _trials(design, noise, trials=TRIALS, shared=0.0, last=1.0):
    """[games, seeds, trials] with a mean of 0. A seed's games share luck; the last is `last` times
    as noisy as the rest."""
    rng, seeds = np.random.default_rng(0), max(map(max, design)) + 1
    values = noise(rng, (len(design), seeds, trials))
    values[-1] *= last
    if shared:
        values += shared * noise(rng, (seeds, trials))
    for game, has in enumerate(design):
        values[game, [seed not in has for seed in range(seeds)]] = np.nan
    return values


def _decided(values):
    """The rule of `judge_effect`, for all trials at once, with the edge at 0."""
    found = estimate(values)
    return abs(found.mean) > found.room_needed


def _verdicts(values, region):
    claim = Claim("h", "", "", region, "", None)
    cells = list(zip(*np.nonzero(~np.isnan(values[..., 0])), strict=True))
    effects = (
        Effect({(f"game {game}", seed): trial[game, seed] for game, seed in cells})
        for trial in np.moveaxis(values, 2, 0)
    )
    return [judge_effect(claim, effect) for effect in effects]


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("noise", NOISES)
def test_at_most_one_verdict_in_twenty_is_false(design, noise):
    games = DESIGNS[design]
    for how in [{}, {"shared": 3}, {"last": 10}] if games[1:] else [{}]:
        assert _decided(_trials(games, NOISES[noise], **how)).mean() < FIVE_PERCENT, how


@pytest.mark.parametrize("design", ["3 seeds", "3 games, 5 seeds", "5 and 2", "overlapping"])
@pytest.mark.parametrize(
    ("region", "edge"), [(above(), 0), (below(), 0), (beyond(), 0), (within(500), 500)]
)
def test_the_simulated_rule_is_the_one_that_judges(design, region, edge):
    values = _trials(DESIGNS[design], NOISES["normal"], 60) + np.linspace(-12, 12, 60)
    given = [verdict.verdict != "inconclusive" for verdict in _verdicts(values + edge, region)]
    assert given == _decided(values).tolist()
    assert 0 < sum(given) < len(given)


def test_a_game_with_one_seed_is_left_out():
    values = _trials([range(5), [0]], NOISES["normal"], 60) + np.linspace(-5, 5, 60)
    verdicts = _verdicts(values, beyond())
    assert [v.verdict == "supported" for v in verdicts] == _decided(values[:1]).tolist()
    assert verdicts[0].games == ("game 0",) and "Leaves out game 1" in verdicts[0].note


def test_one_seed_on_each_game_gives_no_interval():
    (verdict,) = _verdicts(_trials([[0], [1], [2]], NOISES["normal"], 1) + 100, beyond())
    assert verdict.verdict == "inconclusive" and np.isnan(verdict.low)


@pytest.mark.parametrize("design", [name for name in DESIGNS if DESIGNS[name][1:]])
@pytest.mark.parametrize("how", [{}, {"shared": 3}, {"last": 10}], ids=str)
def test_a_band_covers_the_truth_in_any_design(design, how):
    values = _trials(DESIGNS[design], NOISES["normal"], 5000, **how)
    game, seed, x = np.indices(values.shape).reshape(3, -1)
    bands = band(pl.DataFrame({"game": game, "seed": seed, "x": x, "y": values.ravel()}))
    assert ((bands["low"] < 0) & (bands["high"] > 0)).mean() > 0.94


@pytest.mark.parametrize("seeds", [3, 5, 10])
def test_the_interval_alone_would_not_do_for_skewed_noise(seeds):
    found = estimate(_trials([range(seeds)], NOISES["skewness 1.4"]))
    assert np.mean(abs(found.mean) > found.half_width) > 0.07


@pytest.mark.parametrize(
    ("seeds", "false", "found"), [(3, 0.08, 0.55), (4, 0.08, 0.86), (5, 0.08, 0.98), (10, 0.07, 1)]
)
def test_the_manuals_table(seeds, false, found):
    """False verdicts under exponential noise; and power, at three standard deviations."""
    design = [range(seeds)]
    assert _decided(_trials(design, _exponential)).mean() == pytest.approx(false, abs=0.01)
    assert _decided(_trials(design, NOISES["normal"]) + 3).mean() == pytest.approx(found, abs=0.015)


def test_no_rule_is_safe_from_a_rare_collapse_at_three_seeds():
    """Half the trials miss the collapse, and are then drawn exactly as a real effect of four
    standard deviations is. A rule that finds that effect must err in these."""
    values = _trials([range(3)], _collapses)
    missed = values[..., (values > -6).all(axis=(0, 1))]
    assert missed.shape[2] / TRIALS == pytest.approx(0.8**3, abs=0.01)
    assert (missed.mean(), missed.std()) == pytest.approx((4, 1), abs=0.02)
    real = _trials([range(3)], NOISES["normal"]) + 4
    assert _decided(missed).mean() == pytest.approx(_decided(real).mean(), abs=0.02)
