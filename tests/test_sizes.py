"""Sizes that extend others, and sizes with no expert."""

import json
import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest

import tdlens
from project import ROOT, Project, computed, read_params
from tdlens.params import load_params
from tdlens.params.games import on_game
from tdlens.params.warnings import warnings_for
from tdlens.planning import survey
from tdlens.project import dependencies
from tdlens.store.rollouts import read_frames

ONLINE = {"games": ["Pong"], "seeds": [0], "runs": {}, "studies": {"s": [{"source": "online"}]}}
SHIPPED = read_params()


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The last of these sizes is the active one, and `s` its study."""
    monkeypatch.chdir(tmp_path)

    def load(own_games=(), **sizes):
        params = SHIPPED | {"size": [*sizes][-1], "studies": ["s"], "own_games": dict(own_games)}
        params["sizes"] = {"tiny": SHIPPED["sizes"]["tiny"]} | sizes
        Path("params.yaml").write_text(json.dumps(params))
        return load_params()

    return load


def _jobs(params):
    return [[job.name for job in plan.jobs] for plan in survey.plans(params)[:2]]


def test_mappings_are_merged_and_the_rest_is_replaced(load):
    middle = {"extends": "tiny", "runs": {"lr": 0.5}, "seeds": [7]}
    sizes = load(a=middle, b={"extends": "a", "runs": {"updates": 9}, "studies": {"s": [{}]}})
    tiny, last = sizes.sizes["tiny"].written(), sizes.sizes["b"].written()
    runs, studies = tiny["runs"] | {"lr": 0.5, "updates": 9}, tiny["studies"] | {"s": [{}]}
    assert last == tiny | {"seeds": [7], "runs": runs, "studies": studies}


@pytest.mark.parametrize(
    ("expert", "wanted"),
    [
        ({"steps": 5000}, {"recipe": "minatar", "n_step": 2, "steps": 5000}),
        ({"recipe": "canonical"}, {"recipe": "canonical"}),
    ],
)
def test_what_a_size_sets_holds_over_the_per_game_that_it_inherits(load, expert, wanted):
    entry = {"runs": {"lr": 0.1, "updates": 7, "tau": 0.5}}
    entry["expert"] = {"recipe": "minatar", "n_step": 2}
    heir = {"extends": "a", "expert": expert, "runs": {"lr": 0.2, "tau": 0.2}}
    heir |= {"per_game": {"Pong": {"runs": {"tau": 0.3}}}, "studies": {"s": [{}]}}
    sizes = load(a={"extends": "tiny", "per_game": {"Pong": entry}}, b=heir).sizes
    seen = on_game(sizes["b"], "Pong")
    assert [seen.runs[key] for key in ("lr", "updates", "tau")] == [0.2, 7, 0.3]
    assert seen.expert == wanted
    assert on_game(sizes["a"], "Pong").runs["lr"] == 0.1


@pytest.mark.parametrize(
    ("change", "study", "words"),
    [
        ({"runs": {"network": "plugins.mine:net"}}, "rank", "`layer_norm` affects none"),
        ({"rollouts": {"steps": 200}}, "memorisation", "`dataset_steps` must be at most"),
        ({"runs": {"n_step": 3}}, "withholding", "that `withhold` hides"),
        ({"runs": {"objective": "sarsa"}}, "control", "`objective` must be `q_learning`"),
    ],
)
def test_an_inherited_study_is_refused_only_when_it_is_asked_for(load, change, study, words):
    params = load(a={"extends": "tiny", "studies": {"s": [{}]}} | change)
    assert len(survey.plans(params)[2].jobs) == 2
    with pytest.raises(tdlens.UserError, match=rf"sizes.a.studies.{study}\[\d\]: .*{words}"):
        load_params(study=[study])


def test_only_runs_that_are_asked_for_count_toward_the_limit(load):
    load(a={"extends": "tiny", "seeds": [*range(1000)], "studies": {"s": [{}]}})
    with pytest.raises(tdlens.UserError, match="at most 20,000 runs"):
        load_params(study=list(SHIPPED["sizes"]["tiny"]["studies"]))


def test_another_size_is_refused_only_when_it_is_asked_for(load):
    load(a=ONLINE | {"runs": {"objective": "sarsa"}}, b=ONLINE)
    with pytest.raises(tdlens.UserError, match="`objective` must be `q_learning`"):
        load_params(size="a")


@pytest.mark.parametrize(
    ("block", "words"),
    [
        ({"lrr": 1}, "Did you mean `lr`"),
        ({"games": ["Pnog"]}, "unknown game"),
        ({"label": ["a"], "lr": [0.1, 0.2]}, "lists 1 names for 2 arms"),
    ],
)
def test_a_slip_is_refused_in_a_study_that_is_switched_off(load, block, words):
    with pytest.raises(tdlens.UserError, match=words):
        load(a={"extends": "tiny", "studies": {"s": [{}], "off": [block]}})


def test_an_inherited_value_reaches_only_the_stages_that_read_it(load):
    heir = {"extends": "a", "studies": {"s": [{}]}}
    before, after = (
        dependencies.size_inputs(
            load(a={"extends": "tiny", "rollouts": {"steps": steps}}, b=heir), "b"
        )
        for steps in (600, 700)
    )
    same = [path.stem for path in before if before[path] == after[path]]
    assert same == ["experts"]


@pytest.mark.parametrize(
    "size", [ONLINE, {"extends": "tiny", "games": ["Pong"], "studies": ONLINE["studies"]}]
)
def test_without_offline_runs_only_random_play_is_scored(load, size):
    assert _jobs(load(a=size)) == [["Pong-random"], []]


def test_a_size_that_names_an_expert_keeps_it(load):
    size = ONLINE | {"expert": {"recipe": "canonical"}, "rollouts": {}}
    assert _jobs(load(a=size)) == [["Pong-seed0"], ["Pong/seed0", "Pong/held_out0"]]


def test_an_own_expert_needs_no_recipe(load):
    size = ONLINE | {"studies": {"s": [{}]}, "rollouts": {"steps": 10}}
    params = load({"Pong": {"expert": "plugins.mine:policy"}}, a=size)
    assert _jobs(params) == [["Pong"], ["Pong/seed0", "Pong/held_out0"]]


@pytest.mark.parametrize(
    ("sizes", "words"),
    [
        ({"a": {"extends": "tinny"}}, "sizes.a.extends: unknown size `tinny`. Did you mean `tiny`"),
        ({"a": {"extends": ["tiny"]}}, "unknown size"),
        ({"a": {"extends": "b"}, "b": {"extends": "a"}}, "in a circle: a → b → a"),
        ({"a": ONLINE | {"studies": {"s": [{}]}}}, "need D"),
        ({"a": ONLINE | {"studies": {"s": [{}]}, "rollouts": {"steps": 9}}}, "need an expert"),
        ({"a": ONLINE | {"expert": {"recipe": "canonical"}}}, "rollouts: this key is missing"),
        ({"a": ONLINE | {"games": ["MinAtar/Breakout-v1"]}}, "Write `MinAtarBreakout`"),
        ({"a": ONLINE | {"runs": {"n_step": 2, "withhold": 0.5}}}, "that `withhold` hides"),
        ({"a": ONLINE | {"runs": {"optimizer": "some:Id-v0"}}}, "not an import path"),
    ],
)
def test_a_mistake_gets_one_message(load, sizes, words):
    with pytest.raises(tdlens.UserError, match=words):
        load(**sizes)


@pytest.mark.parametrize(("period", "warned"), [(100_000, True), (1, False)])
def test_a_tau_that_barely_moves_the_target_gets_a_warning(load, period, warned):
    params = load(a=ONLINE | {"runs": {"tau": 0.005, "target_period": period}})
    assert any("add `target_period: 1`" in line for line in warnings_for(params)) == warned


def test_an_older_pipeline_file_is_refused_only_where_it_would_miss_a_change(load):
    with tarfile.open(ROOT / "tests/released/2520add.tar.xz") as archive:
        Path("dvc.yaml").write_bytes(archive.extractfile("./dvc.yaml").read())
    dependencies.FOLDER.mkdir(parents=True)
    whole = ONLINE | {"expert": {"recipe": "canonical", "per_seed": False}, "rollouts": {}}
    dependencies.track(load(a=whole))
    params = load(a=whole, b={"extends": "a"})
    with pytest.raises(tdlens.UserError, match="cannot follow"):
        dependencies.track(params)
    shutil.copy(ROOT / "dvc.yaml", "dvc.yaml")
    dependencies.track(params)


@pytest.mark.slow
def test_a_new_project_on_minatar_from_its_first_experiment(tmp_path):
    (user := Project(tmp_path / "new")).root.mkdir()
    user.env["PYTHONPATH"] = str(ROOT / "stages")
    user.run("tdlens", "init", ".")
    with user.params() as params:
        params.update(size="mine", studies=["s"])
        params["execution"]["workers"] = 1
        own = {"games": ["MinAtarBreakout"], "seeds": [0], "runs": {"network": "grid"}}
        params["sizes"]["mine"] = own | {"extends": "tiny", "studies": ONLINE["studies"]}
    user.run("dvc", "exp", "run")
    learnt = pl.read_csv(user.root / "reports/mine/learnt.csv")
    assert learnt["test"].to_list() == ["score"]
    assert [path.name for path in user.root.glob("data/mine/*s/Min*")] == ["MinAtarBreakout-random"]

    with user.params() as params:
        params["sizes"]["tiny"]["runs"]["lr"] = 0.01
    assert user.repro("runs") == {"s": (1, 0)}

    with user.params() as params:
        params["sizes"]["mine"]["studies"]["s"] = [{"objective": "reg"}]
    assert computed(user.repro("runs")) == {"experts": 1, "rollouts": 2, "s": 1}
    grids = next(read_frames(user.root / "data/mine/rollouts/MinAtarBreakout/seed0.h5"))
    network = tdlens.load_network("s", "MinAtarBreakout_reg_adam_seed0", project=user.root)
    assert (grids.shape[1:], network(grids[:5]).shape) == ((10, 10, 4), (5, 3))
