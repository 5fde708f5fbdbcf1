from collections import Counter

import pytest

from project import ROOT, read_params, sample_text, typed
from support import NO_PROBES, trained, vectors, weights
from tdlens.errors import UserError
from tdlens.params import load_params
from tdlens.params.cautions import unlike_the_expert
from tdlens.params.games import defaults, resolve_expert
from tdlens.params.studies import expand
from tdlens.runs.kinds import OfflineRun

WHOLE = (ROOT / "params.yaml").read_text()
TEXT = sample_text() + WHOLE[WHOLE.index("  tiny:") :]


def _load(tmp_path, text, encoding="utf-8"):
    (tmp_path / "params.yaml").write_bytes(text.encode(encoding))
    return load_params(tmp_path / "params.yaml")


def _grid(params, size="quick"):
    return [
        (r.name, r.settings.plain())
        for study in params.studies
        for r in expand(params, size, study)
    ]


def test_a_file_as_people_save_it_gives_the_same_runs(tmp_path):
    clean = _grid(_load(tmp_path, TEXT))
    typed = TEXT
    for old, new, other in [
        ("\n  lr: 1.0e-4", "\n  lr: 1e-4", "\n  lr: 2e-4"),
        ("updates: 160 ", "updates: 16e1 ", "updates: 17e1 "),
        ("buffer: 1000 ", "buffer: 1_000 ", "buffer: 1_100 "),
        ("lambda: [0,", "lambda: [0.0,", "lambda: [0.1,"),
    ]:
        assert _grid(_load(tmp_path, TEXT.replace(old, other, 1))) != clean, f"{old} is not read"
        assert old in typed
        typed = typed.replace(old, new, 1)
    assert repr(_grid(_load(tmp_path, typed.replace("\n", "\r\n"), "utf-8-sig"))) == repr(clean)


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("  weight_decay:", "  weight_deacy:", ["learning", "Did you mean `weight_decay`"]),
        ("games: [MsPacman]", "games: [Mspacman]", ["sizes.quick.games[0]", "`MsPacman`"]),
        ("own_games: {}", "own_games: {Mspacman: {}}", ["own_games.Mspacman", "`MsPacman`"]),
        ("own_games: {}", "own_games:", ["own_games", "`key: value` lines"]),
        ("sticky: 0.25", "sticky: 25", ["atari.sticky", "less than or equal to 1"]),
        ("seeds: [0, 1, 2]", "seeds: 3", ["sizes.quick.seeds", "list"]),
        ("seeds: [0, 1, 2]", "seeds: [0, 1, 1]", ["sizes.quick.seeds", "twice"]),
        ("size: quick", "size: quik", ["size", "Did you mean `quick`"]),
        ("studies: [supervised,", "studies: [supervized,", ["studies", "`supervised`"]),
        ("layer_norm: false", "layer_norm: off", ["learning.layer_norm", "boolean"]),
        ("updates: 500000", "updates: 0.5", ["sizes.paper.runs.updates", "integer"]),
        ("[reg, td_star]", "[reg, tdstar]", ["studies.supervised[1].objective", "td_star"]),
        ("{objective: mc,", "{objective: mc, classes: 3,", ["`classes` affects none"]),
        ("workers: auto", "workers: many", ["execution.workers", "`auto`"]),
        ("recipe: canonical", "recipe: canonicle", ["expert", "`canonical`"]),
        ("  gamma: 0.99\n", "  gamma: 0.99\n  gamma: 0.9\n", ["duplicate key"]),
        ("lambda: [0, 0.5, 0.9]", f"lambda: {[0.5] * 200}, lr: {[0.1] * 200}", ["at most 20,000"]),
        ("size: quick", "size: quick " + "#" * 2**20, ["larger than 1 MiB"]),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_gets_one_message_with_its_key_and_fix(old, new, words, tmp_path):
    assert old in TEXT
    with pytest.raises(UserError) as failure:
        _load(tmp_path, TEXT.replace(old, new, 1))
    assert [word for word in words if word not in str(failure.value)] == []


def _cells(study, *keys):
    return Counter(
        tuple(r.settings.plain().get(k) for k in keys) for r in expand(typed(), "paper", study)
    )


def test_paper_size_is_the_sources_grid():
    three, both = ["MsPacman", "Asterix", "Seaquest"], ["adam", "rmsprop"]
    games = typed().sizes["paper"].games
    assert len(games) == 24
    keys = ("game", "objective", "optimizer")
    assert _cells("supervised", *keys) == {
        (g, o, w): 10 for g in three for o in ("mc", "reg", "td_star") for w in both
    }
    assert _cells("evaluation", *keys) == {("MsPacman", "q_learning", "sgd"): 10} | {
        (g, o, w): 10 for g in games for o in ("q_learning", "sarsa") for w in both
    }
    assert _cells("control", *keys) == {
        (g, "q_learning", w): 10 for g in three for w in (*both, "sgd", "momentum")
    }
    assert _cells("td_lambda", "game", "optimizer", "lambda") == {
        ("MsPacman", "adam", lam): 5 for lam in (0, 0.1, 0.25, 0.5, 0.75, 0.8, 0.9, 0.95, 0.99)
    }
    assert _cells("memorisation", "game", "classes", "dataset_steps") == {
        (g, n, size): 10
        for g in ("MsPacman", "Breakout", "Seaquest")
        for n in (2, 10, 50)
        for size in (10_000, 100_000, 500_000)
    }
    assert _cells("withholding", "game", "withhold", "withhold_by") == {
        ("MsPacman", 0, None): 5
    } | {("MsPacman", p, by): 5 for p in (0.1, 0.25, 0.5) for by in ("ram", "random")}
    assert set(_cells("rank", "weight_decay")) == {(0,), (None,)}


def test_paper_size_is_the_sources_protocol():
    params = typed()
    wanted = {"network": "paper", "lr": 1e-4, "weight_decay": 1e-4, "gamma": 0.99, "batch_size": 32}
    wanted |= {"updates": 500_000, "target_period": 10_000, "gain_period": 500, "window": 30}
    wanted |= {"steps": 10**7, "buffer": 500_000, "warmup": 200_000, "epsilon_steps": 500_000}
    assert defaults(params, "paper").items() >= wanted.items()
    expert = resolve_expert(params.expert, params.sizes["paper"].expert)
    assert (expert.network, expert.n_step, expert.lr, expert.steps) == ("nature", 3, 6.25e-5, 5e7)


@pytest.mark.parametrize(
    ("objective", "optimizer"),
    [("mc", "sgd"), ("reg", "rmsprop"), ("sarsa", "adam"), ("random_labels", "momentum")],
)
def test_settings_left_out_of_a_runs_key_cannot_change_it(objective, optimizer):
    others = {"target_period": 2, "lambda": 0.7, "lambda_form": "q", "classes": 3, "momentum": 0.5}
    others |= {"adam_beta1": 0.1, "adam_beta2": 0.5, "rmsprop_decay": 0.5, "optimizer_eps": 0.1}
    chosen = {"objective": objective, "optimizer": optimizer}
    read = OfflineRun.reads(defaults(typed(), "quick") | chosen)
    unread = {key: value for key, value in others.items() if key not in read}
    runs = (trained(vectors(), 8, **chosen, **NO_PROBES, **extra) for extra in ({}, unread))
    first, second = (weights(run.learner.network) for run in runs)
    assert len(unread) >= 5
    assert first.equal(second)


@pytest.mark.parametrize("change", [{"gamma": 0.9}, {"clip_rewards": False}])
def test_runs_that_discount_unlike_their_expert_get_a_warning(change):
    params = read_params()
    assert not unlike_the_expert(typed(params), "quick")
    params["learning"].update(change)
    assert "runs of `supervised`" in unlike_the_expert(typed(params), "quick")
    assert not unlike_the_expert(typed(params).but(studies=["evaluation"]), "quick")
