"""By default, each run records what tells whether it has learnt."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tdlens
from small import MAZE, ONLINE
from support import differing, files, vectors
from tdlens.params import load_params
from tdlens.params.studies import expand
from tdlens.report.loading.results import Results
from tdlens.runs.controls import spare_steps
from tdlens.runs.training import Training
from tdlens.store.records import Record


def _runs():
    return [run for _, run in Results.load(load_params(), "mine").every_run()]


def _leave_out(*keys):
    """From the runs' records, as a release did."""
    for path in Path("data/mine/runs").rglob("record.json"):
        record = Record.read(path)
        kept = {key: value for key, value in record.settings.items() if key not in keys}
        replace(record, settings=kept).write(path)


def test_held_out_episodes_exist_unless_they_are_switched_off(small):
    small.write("plugins/expert.py", "def make(game, actions):\n    return lambda state: 0\n")
    with small.params() as params:
        params["own_games"]["Pole"]["expert"] = "plugins.expert:make"
    small.study(MAZE, {}, rollouts={"steps": 30, "held_out": 0})
    small.run()
    weights = files(Path("data/mine/weights"))
    small.study(MAZE, {}, rollouts={"steps": 30})
    _leave_out("held_out", "held_out_fits")
    # They still open, and do not claim to have any.
    assert [run.has("held_out") for run in _runs()] == [False, False]
    assert small.run() == (2, 0)
    assert "computing 2 again, because they lack held-out episodes" in small.output
    assert "rollouts: 1 computed, 1 reused" in small.output
    maze, pole = (run.trace("held_out")["count"][0] for run in _runs())
    assert maze >= 60 and 3000 <= pole < 3020
    assert differing(weights, files(Path("data/mine/weights"))) == []


@pytest.mark.parametrize(
    ("lengths", "kept", "spare"),
    [((40, 40, 10, 10), 0, 20), ((40, 40, 10, 10), 85, 10), ((50, 50), 0, 0), ((100,), 0, 0)],
)
def test_an_imported_dataset_spares_at_most_a_fifth(lengths, kept, spare):
    assert spare_steps(vectors(lengths), kept) == spare


def test_only_the_default_gives_way_to_a_small_dataset(small):
    with small.params() as params:
        params["own_games"] = {"Pole": {"imported": True}}
    told = []
    for rollouts in ({}, {"held_out": 3000}):
        small.study({}, rollouts=rollouts)
        (run,) = expand(load_params(), "mine", "one")
        told.append((run.settings.unseen.held_out, run.settings.unseen.held_out_fits))
    assert told == [(3000, True), (3000, False)]


@pytest.mark.parametrize(
    ("block", "updates"),
    [
        ({"lr": 0.1}, [0, 2, 4, 6]),
        ({"lr": 0.1, "evaluations": 1}, [0, 6]),
        ({"optimizer": "sgd", "lr": 1e30, "evaluations": 1}, [0]),
    ],
    ids=["several scorings", "one scoring", "diverged"],
)
def test_a_stored_agent_gets_its_untrained_score_without_training(
    block, updates, small, monkeypatch
):
    small.study(ONLINE | block)
    small.run()
    scored = tdlens.load_traces("one", "evaluations")["update"]
    assert scored.to_list() == np.repeat(updates, 2).tolist()
    fresh = files(Path("data"))
    for folder in ("data", ".work"):
        shutil.rmtree(folder)
    with small.params() as params:
        params["online"]["evaluate_untrained"] = False
    small.run()
    changed = {Path(name).name for name in differing(fresh, files(Path("data")))}
    assert changed == {"evaluations.parquet", "record.json"}
    with small.params() as params:
        del params["online"]["evaluate_untrained"]
    with pytest.raises(tdlens.UserError, match="other settings"):
        _runs()
    monkeypatch.delattr(Training, "step")
    assert small.run() == (1, 0)
    assert "They are only scored, and not trained" in small.output
    assert differing(fresh, files(Path("data"))) == []


def test_what_an_untrained_agent_draws_never_reaches_training(small):
    small.write(
        "plugins/own.py",
        "import random, numpy, torch, tdlens\n"
        "class Shaky(tdlens.Bootstrapped):\n"
        "    def values(self, outputs):\n"
        "        return outputs + random.random() + numpy.random.rand() + torch.rand(())\n",
    )
    small.study(ONLINE | {"objective": "plugins.own:Shaky", "evaluate_untrained": [False, True]})
    with small.params() as params:
        params["sizes"]["mine"]["runs"]["evaluations"] = 1
    small.run()
    without, scored = _runs()
    assert scored.trace("evaluations")["update"].to_list() == [0, 0, 6, 6]
    assert without.record.results["digest"] == scored.record.results["digest"]
