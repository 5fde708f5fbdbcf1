"""Every run of a study is filed under a name of its own, and every label means one arm."""

import json
from dataclasses import replace

import pytest

from project import read_params, typed
from support import stored
from tdlens.errors import UserError
from tdlens.params import load_params
from tdlens.params.checks import check_params
from tdlens.params.studies import expand
from tdlens.report.loading.results import Results, study_arms
from tdlens.report.stats.contrasts import position
from tdlens.runs.kinds import OfflineRun
from tdlens.store import layout


def _study(games, *blocks):
    params = read_params() | {"size": "tiny", "studies": ["mine"]}
    params["own_games"] = {game: {"environment": "CartPole-v1"} for game in games}
    params["sizes"]["tiny"].update(games=games, seeds=[0], studies={"mine": list(blocks)})
    return params


@pytest.mark.parametrize("order", [1, -1])
def test_a_run_on_a_game_is_not_filed_as_the_mazes(order):
    blocks = [{"source": "gridworld", "network": "mlp"}, {"network": "mlp"}][::order]
    runs = expand(typed(_study(["CartPole"], *blocks)), "tiny", "mine")
    assert {run.game: run.condition.source for run in runs} == {
        "Gridworld": "gridworld",
        "CartPole": "offline",
    }


def test_two_runs_of_one_name_are_refused():
    blocks = {"source": "online", "network": "mlp"}, {"network": "mlp"}
    with pytest.raises(UserError, match="both be called `Pole_online_q_learning"):
        check_params(_study(["Pole", "Pole_online"], *blocks))


@pytest.mark.parametrize("key", ["maze_side", "warmup", "udpates"])
def test_a_run_refuses_a_setting_that_its_kind_does_not_read(key):
    with pytest.raises(ValueError, match=f"`offline` has no `{key}`"):
        OfflineRun.parse({key: 4})


@pytest.fixture
def load(tmp_path, monkeypatch):
    """These studies, on two games whose default rates differ."""
    monkeypatch.chdir(tmp_path)

    def load(strict=True, **studies):
        params = _study(["A", "B"]) | {"studies": [*studies]}
        tiny = params["sizes"]["tiny"] | {"per_game": {"B": {"runs": {"lr": 0.5}}}}
        params["sizes"] = {"tiny": tiny | {"studies": studies}}
        (tmp_path / "params.yaml").write_text(json.dumps(params))
        return load_params(strict=strict)

    return load


def test_each_label_of_a_repeated_arm_finds_its_runs(load):
    sweep = {"label": ["small", "usual"], "batch_size": [8, 32]}
    unrun = {"label": "unrun", "games": ["Pong"]}
    params = load(mine=[{"games": ["B"]}, unrun, {"label": "baseline"}, sweep, sweep])
    for run in expand(params, "tiny", "mine"):
        folder = layout.runs("tiny", "mine").root / run.name
        replace(stored(folder, {}, 1).record, settings=run.settings.plain()).write(
            folder / layout.RECORD
        )
    arms = study_arms(params, "tiny", "mine")
    assert [(arm.title, len(arm.runs)) for arm in arms] == [("baseline", 2), ("small", 2)]
    results = Results("tiny", {}, {"mine": arms}, {})
    found = [position(name, results) for name in ("baseline", "mine/usual", "small", "unrun")]
    assert found == [("mine", 0), ("mine", 0), ("mine", 1), None]


@pytest.mark.parametrize(
    "blocks",
    [
        [{"label": "new", "double": True}, {"label": "new", "lr": 0.01}],
        [{"label": ["new", "new"], "lr": [0.1, 0.2]}],
        [{"label": "old"}, {"label": "new"}, {"label": "new", "lr": 0.01}],
        [{"label": "new"}, {"label": "new", "source": "online"}],
        [{"label": "new", "games": ["A"]}, {"label": "new", "games": ["B"], "lr": 0.01}],
        [{"label": "q_learning_adam", "lr": 0.01}, {}],
    ],
)
def test_a_label_on_two_arms_of_a_study_is_refused(load, blocks):
    with pytest.raises(UserError, match=r"mine\[\d\]: the label `\w+` names two arms"):
        load(mine=blocks)
    assert load(strict=False, mine=blocks).studies == ["mine"]


def test_two_studies_may_use_one_label(load):
    params = load(a=[{"label": "new", "lr": 0.1}], b=[{"label": "new", "lr": 0.2}])
    assert [expand(params, "tiny", study)[0].condition.label for study in "ab"] == ["new", "new"]
