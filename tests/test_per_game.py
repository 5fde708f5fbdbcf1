"""One size whose games have their own expert, D* and runs."""

import math

import polars as pl
import pytest
from ruamel.yaml import YAML

import tdlens
from project import read_params
from tdlens.errors import UserError
from tdlens.papers.client import declare
from tdlens.params import load_params
from tdlens.params.overrides import overridden
from tdlens.params.studies import expand
from tdlens.planning import experts, rollouts
from tdlens.project.dependencies import size_inputs
from tdlens.published.replicates import replicates
from tdlens.report.drawing.prepare import prepare
from tdlens.report.loading.results import Results

GAMES = ["Pong", "MinAtarBreakout", "MinAtarFreeway"]
MIXED = {
    "games": GAMES,
    "seeds": [0],
    "expert": {"recipe": "data_efficient", "steps": 5000, "lr": 0.5},
    "rollouts": {"steps": 700, "held_out": 70},
    "runs": {"network": "small", "updates": 30, "target_period": 10},
    "per_game": {
        "MinAtarFreeway": {"expert": {"steps": 3000}, "runs": {"updates": 50}},
        "MinAtar": {
            "expert": {"recipe": "minatar", "steps": 2000},
            "rollouts": {"steps": 900},
            "runs": {"network": "grid", "updates": 40, "lr": 1e-3},
        },
    },
    "studies": {"one": [{"objective": "q_learning"}]},
}


@pytest.fixture
def load(tmp_path):
    def load(*blocks, heir=None, top=None, **changes):
        size = MIXED | ({"studies": {"one": list(blocks)}} if blocks else {}) | changes
        sizes = {"parent": size, "mixed": {"extends": "parent"} | (heir or {})}
        params = read_params() | {"size": "mixed", "studies": ["one"], "sizes": sizes}
        for section, values in (top or {}).items():
            params[section] |= values
        YAML(typ="safe").dump(params, tmp_path / "params.yaml")
        return load_params(tmp_path / "params.yaml")

    return load


def runs(params, *keys):
    return {
        r.game: tuple(r.settings.plain()[key] for key in keys)
        for r in expand(params, "mixed", "one")
    }


def test_a_game_takes_its_kinds_settings_and_then_its_own(load):
    assert runs(load(), "network", "updates", "target_period") == {
        "Pong": ("small", 30, 10),
        "MinAtarBreakout": ("grid", 40, 10),
        "MinAtarFreeway": ("grid", 50, 10),
    }


def test_an_expert_with_another_recipe_does_not_keep_the_sizes_tuning(load):
    jobs = experts.plan(load(), "mixed").jobs
    assert [
        tuple(job.settings.plain()[key] for key in ("network", "steps", "lr")) for job in jobs
    ] == [
        ("small", 5000, 0.5),
        ("grid", 2000, 1e-3),
        ("grid", 3000, 1e-3),
    ]


def test_each_game_has_its_own_length_of_play(load):
    jobs = rollouts.plan(load(), "mixed").jobs
    assert [job.settings.plain()["steps"] for job in jobs] == [700, 70, 900, 70, 900, 70]


def test_a_block_comes_last_and_picks_games_by_kind(load):
    params = load({"games": ["MinAtar"], "updates": 7}, {"games": ["Atari"], "updates": 8})
    assert runs(params, "updates") == {"Pong": (8,), GAMES[1]: (7,), GAMES[2]: (7,)}


def test_an_arm_has_one_name_on_all_games_and_in_each_replicate(load):
    params = load({"lr": [1e-3, 1e-4]})  # Each is one kind's default.
    whole = expand(params, "mixed", "one")
    assert {run.condition.name for run in whole} == {
        "q_learning_adam_lr=0.001",
        "q_learning_adam_lr=0.0001",
    }
    alone = [name for one in replicates(params) for _, name in one.jobs("mixed") if "lr=" in name]
    assert sorted(alone) == sorted(run.name for run in whole)


def test_a_size_that_extends_it_changes_one_key_of_one_kind(load):
    params = load(heir={"per_game": {"MinAtar": {"runs": {"updates": 41}}}})
    assert runs(params, "network", "updates")["MinAtarBreakout"] == ("grid", 41)


def test_an_edit_reaches_only_the_stages_that_read_it(load):
    before = size_inputs(load(), "mixed")
    after = size_inputs(load(heir={"per_game": {"MinAtar": {"runs": {"updates": 41}}}}), "mixed")
    assert {path.stem for path in before if before[path] != after[path]} == {"one", "report"}


def test_a_value_is_called_overridden_only_if_no_game_takes_it(load):
    edit = {"learning": {"lr": 0.3}}
    assert not list(overridden(load(top=edit)))
    (warning,) = overridden(load(top=edit, games=GAMES[1:]))
    assert "`sizes.mixed.per_game.MinAtar.runs.lr` overrides it with 0.001" in warning


@pytest.mark.parametrize(
    ("entries", "words"),
    [
        ({"Minatar": {}}, "per_game.Minatar: unknown game .* `MinAtar`"),
        ({"MinAtar": {"seeds": [1]}}, "unknown key `seeds`"),
        ({"MinAtar": {"runs": {"updtes": 1}}}, "per_game.MinAtar.runs: .* `updates`"),
        ({"MinAtar": {"expert": {"recipe": "x"}}}, "per_game.MinAtar.expert: unknown `recipe`"),
        ({"Atari": {"runs": {"network": "grid"}}}, "Pong has pictures"),
    ],
)
def test_a_mistake_is_named(entries, words, load):
    with pytest.raises(UserError, match=words):
        load(per_game=entries)


def test_every_game_needs_an_expert_if_the_size_has_none_of_its_own(load):
    with pytest.raises(UserError, match="on Pong need an expert"):
        load(expert=None)
    assert len(experts.plan(load(expert=None, games=GAMES[1:]), "mixed").jobs) == 2


def test_claims_and_figures_take_each_games_own_settings(small):
    """The default arm refreshes every 2 updates on one game, and every 4 on the other."""
    small.write("plugins/expert.py", "def make(game, actions):\n    return lambda state: 0\n")
    with small.params() as params:
        pole = params["own_games"]["Pole"] | {"expert": "plugins.expert:make"}
        params["own_games"] = {"Pole": pole, "Stick": dict(pole)}
    size = {"games": ["Pole", "Stick"], "rollouts": {"steps": 40, "held_out": 10}}
    per_game = {"Stick": {"runs": {"target_period": 4, "updates": 8, "lr": 0.01}}}
    small.study({}, {"target_period": 1}, per_game=per_game, **size)
    assert small.run() == (4, 0)
    loss = tdlens.load_traces("one", "loss", settings=["target_period"])
    assert loss["arm"].n_unique() == 2

    results = Results.load(load_params(), "mine")
    for part in (results, *results.parts):
        part.studies = {"rank": part.studies["one"]}
    last = loss.filter(pl.col("update") > 0.8 * pl.col("update").max().over("run"))
    late = {(g, p): rows["loss"].mean() for (g, p), rows in last.group_by("game", "target_period")}
    assert declare.CLAIMS["R3a"].effect(results).values == pytest.approx(
        {
            ("Pole", 0): math.log(late["Pole", 2] / late["Pole", 1]),
            ("Stick", 0): math.log(late["Stick", 4] / late["Stick", 1]) / 2,  # two doublings
        }
    )
    table = prepare(declare.FIGURES["rank_offline"], results).table
    assert set(table["game"]) == {"Pole", "Stick"}
