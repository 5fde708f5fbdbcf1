import numpy as np
import polars as pl
import pytest
import torch

from support import ALL_PROBES, NO_PROBES, of_kind, run_job, traces, weights
from tdlens.runs import offline, online
from tdlens.runs.kinds import OnlineRun
from tdlens.runs.settings import Online
from tdlens.runs.withholding import Withholding
from tdlens.store.traces import read_trace
from tdlens.store.workspace import Workspace

SHORT = {"game": "Breakout", "seed": 0, "network": "small", "batch_size": 4, "target_period": 7}
SHORT |= {"steps": 230, "warmup": 200, "buffer": 150, "epsilon_steps": 10, "max_frames": 1000}
SHORT |= {"evaluations": 1, "evaluation_episodes": 1, "evaluate_untrained": False}


def _played(**settings):
    control, used = online.Control(OnlineRun.parse(SHORT | settings), torch.device("cpu")), []
    step = control.training.step

    def spy(batch):
        assert control.replay.usable[batch.rows].all()
        used.extend(control.withholding.withheld[batch.rows])
        step(batch)

    control.training.step = spy
    while control.steps < control.settings.steps:
        control.step()
    return control, used


def test_probes_leave_online_training_bit_identical():
    (bare, _), (probed, _) = _played(**NO_PROBES), _played(**ALL_PROBES)
    assert torch.equal(*(weights(run.training.learner.network) for run in (bare, probed)))
    assert bare.evaluations == probed.evaluations
    assert traces(probed.training)["gain"]["update"].n_unique() == 5


def test_scoring_the_untrained_network_changes_no_weight():
    (bare, _), (scored, _) = (_played(**NO_PROBES, evaluate_untrained=on) for on in (False, True))
    assert torch.equal(*(weights(run.training.learner.network) for run in (bare, scored)))
    assert [(row["step"], row["update"]) for row in scored.evaluations] == [(200, 0), (230, 30)]


def test_only_finished_episodes_have_a_monte_carlo_score():
    control, _ = _played(**NO_PROBES)
    replay = control.replay
    playing = replay.episode == replay.episode[replay.newest]
    assert control.episodes
    assert np.isnan(replay.mc_return[playing]).all()
    last = np.flatnonzero(replay.usable & (replay.discount == 0))
    assert replay.mc_return[last].tolist() == replay.reward[last].tolist() != []


def test_withheld_transitions_are_never_trained_on():
    control, used = _played(withhold=0.5, updates_per_step=2, **NO_PROBES)
    assert used == [False] * (30 * 2 * 4)
    final = traces(control.training)["withheld"].filter(update=60)
    assert final["states"].to_list() == ["kept", "withheld"]
    assert final["held"].min() > 40


@pytest.mark.parametrize(("by", "agreement"), [("ram", 1), ("random", 0.625)])
def test_a_state_is_withheld_always_or_never_only_by_ram(by, agreement):
    rule = Withholding(Online(withhold=0.25, withhold_by=by), 0, 1)
    states = np.random.default_rng(0).integers(256, size=(4000, 128), dtype=np.uint8)
    visits = [rule.decide(0, states[step % 4000], step) for step in range(8000)]
    assert np.mean(visits) == pytest.approx(0.25, abs=0.02)
    assert np.equal(visits[:4000], visits[4000:]).mean() == pytest.approx(agreement, abs=0.025)


def test_the_schedules():
    paper = Online()
    epsilons = [paper.epsilon(step) for step in (1, 200_000, 450_000, 700_000, 10**7)]
    assert epsilons == pytest.approx([1, 1, 0.525, 0.05, 0.05])
    assert [Online(warmup=8, updates_per_step=n / 4).updates_by(16) for n in (1, 4, 8)] == [
        2,
        8,
        16,
    ]


@pytest.mark.parametrize(
    "kind",
    [
        {"objective": "mc", "mc_tail": 0.9},
        {"objective": "sarsa", "penalty": 0.001},
        {"objective": "td_lambda", "lambda": 0.5, "dataset_steps": 50},
        {"objective": "random_labels", "dataset_steps": 50},
        {"withhold": 0.25},
    ],
    ids=lambda kind: kind.get("objective", "online"),
)
def test_a_short_run_of_each_kind_on_the_paper_network(kind, finished, tmp_path):
    values = SHORT | ALL_PROBES | kind | {"network": "paper", "updates": 7, "steps": 207}
    space = Workspace(
        tmp_path, tmp_path, {"rollout": finished.root / "data/tiny/rollouts/MsPacman/seed0.h5"}
    )
    entry, source = (offline, "offline") if "objective" in kind else (online, "online")
    assert run_job(entry, of_kind(source, values), space)["diverged_at"] is None
    gain = read_trace(space.out / "gain.parquet")
    assert gain["gain"].is_finite().all()
    assert gain.filter(pl.col("offset") == 0, scored_by="own")["gain"].abs().min() > 0
    assert read_trace(space.out / "spectrum.parquet").filter(matrix="weights")["index"].max() == 512
