"""Every run of a study is filed under a name of its own."""

import pytest

from project import read_params
from tdlens.errors import UserError
from tdlens.params.checks import check_params
from tdlens.runs.kinds import OfflineRun
from tdlens.runs.studies import expand


def _study(games, *blocks):
    params = read_params() | {"size": "tiny", "studies": ["mine"]}
    params["own_games"] = {game: {"environment": "CartPole-v1"} for game in games}
    params["sizes"]["tiny"].update(games=games, seeds=[0], studies={"mine": list(blocks)})
    return params


@pytest.mark.parametrize("order", [1, -1])
def test_a_run_on_a_game_is_not_filed_as_the_mazes(order):
    blocks = [{"source": "gridworld", "network": "mlp"}, {"network": "mlp"}][::order]
    runs = expand(_study(["CartPole"], *blocks), "tiny", "mine")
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
