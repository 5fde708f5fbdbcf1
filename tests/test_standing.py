"""Whether an expert clearly beats random play."""

import numpy as np
import pytest

from project import ROOT
from tdlens.expert.standing import beats_random, stored_standings
from tdlens.params import load_params
from tdlens.params.games import experts_of
from tdlens.store import layout


@pytest.mark.parametrize(
    ("scores", "random", "beats"),
    [
        # Both variances are 1, so the lead must pass 4.303 × √(2/3) = 3.51.
        ([3.6, 4.6, 5.6], [0, 1, 2], True),
        ([3.4, 4.4, 5.4], [0, 1, 2], False),
        ([4.4, 4.4, 4.4], [0, 1, 2], False),
        ([1, 1], [0, 0], True),
        ([0, 0], [0, 0], False),
        ([100], [0, 1, 2], False),
    ],
)
def test_the_lead_must_be_clear_of_the_noise(scores, random, beats):
    assert beats_random(np.array(scores, float), np.array(random, float)) is beats


@pytest.mark.parametrize("episodes", [3, 10, 30])
def test_random_play_seldom_beats_itself(episodes):
    plays = np.random.default_rng(0).gamma(2, size=(2000, 2, episodes))
    assert np.mean([beats_random(*pair) for pair in plays]) < 0.025


def test_one_published_expert_is_no_better_than_random_play(monkeypatch):
    monkeypatch.chdir(ROOT / "published/overnight")
    names = experts_of(load_params(), "overnight")
    pacman, asterix, seaquest = stored_standings(layout.experts("overnight"), names)
    assert (pacman.weak, asterix.weak, seaquest.weak) == ([], ["Asterix-seed14"], [])
    assert asterix.summary == "Asterix: the 5 experts average 581, and random play 279."
    assert asterix.warning == (
        "The expert Asterix-seed14 (345) does not clearly beat random play (279)."
    )
