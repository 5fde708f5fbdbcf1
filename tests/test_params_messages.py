"""What someone who mistypes `params.yaml` is told, and what stays valid."""

import pytest

from project import ROOT, read_params, sample_text
from tdlens.errors import UserError
from tdlens.fanout.machine import require_room
from tdlens.fanout.settings import Execution
from tdlens.params import load_params
from tdlens.params.overrides import SHIPPED, overridden
from tdlens.params.studies import expand
from tdlens.params.warnings import warnings_for
from tdlens.planning import runs as stage
from tdlens.probes.registry import BUILT_IN
from tdlens.runs.kinds import Dataset

WHOLE = (ROOT / "params.yaml").read_text()
TEXT = sample_text()
END = TEXT.count("\n") + 1
BLOCK = "{objective: [reg, td_star], optimizer: [adam, rmsprop]}"
BOMB = "a0: &a0 {x: 1}\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]\n" for n in range(1, 30)
)


def edited(old, new):
    assert old in TEXT
    return TEXT.replace(old, new, 1)


def block(keys):
    return edited(BLOCK, f"{{{keys}}}")


def line(words):
    return f"line {TEXT[: TEXT.index(words)].count(chr(10)) + 1}"


@pytest.fixture
def load(tmp_path, monkeypatch):
    def load(text):
        (tmp_path / "params.yaml").write_text(text)
        return load_params()

    monkeypatch.chdir(tmp_path)
    return load


@pytest.fixture
def refusal(load):
    def refusal(text):
        with pytest.raises(UserError) as failure:
            load(text)
        assert len(str(failure.value)) < 400
        return str(failure.value)

    return refusal


@pytest.mark.parametrize(
    ("keys", "what", "most"),
    [
        ("gradient_pairs: 1e12", "`gradient_pairs`", 10**9),
        ("feature_probes: 1e12", "`feature_probes`", 10**9),
        ("gradient_pairs: 1, gradient_centres: 1e8", "`window` + 1)", 10**9),
        ("updates: 1e12, gain_period: 0, churn_period: 0", "`updates`", 10**10),
        ("updates: 1e6, gain_period: 1, window: 1000", "`window` + 2)", 7 * 10**8),
        ("updates: 1e10, gain_period: 0, distance_period: 1", "`distance_period`", 10**9),
        ("updates: 1e6, gain_period: 1, lasting_lag: 1e6, batch_size: 4096", "_size`", 10**9),
        ("objective: random_labels, classes: 1e4, window: 900, batch_size: 4096", "ses`", 10**10),
        ("source: online, steps: 1e12", "`steps`", 10**10),
        (
            "source: online, steps: 1e9, updates_per_step: 99, gain_period: 0, churn_period: 0",
            "_step`",
            10**10,
        ),
        ("source: online, evaluations: 1e12", "`evaluations`", 10**9),
        ("source: online, evaluations: 500, evaluation_episodes: 1e6", "_episodes`", 10**8),
        ("source: gridworld, network: mlp, maze_steps: 1e12", "`maze_steps`", 10**9),
        ("source: theory, theory_iterations: 1e12", "`theory_iterations`", 10**8),
        ("source: theory, theory_iterations: 1e6, linear_steps: 1e6", "`linear_steps`", 10**11),
    ],
)
def test_a_run_that_is_too_large_is_told_its_limit(keys, what, most, refusal):
    message = refusal(block(keys))
    assert "sizes.quick.studies.supervised[1]: " in message
    assert f"{what} must be at most {most:,}, not " in message


@pytest.mark.parametrize(
    "text",
    [
        block("gradient_pairs: 1e8, feature_probes: 1e8"),
        block("feature_states: 1e12, distance_period: 9, distance_samples: 1e12"),
        block("gain_period: 1e12, lasting_lag: 1e12, snapshot_update: 1e12, single_after: 1e12"),
        block("source: online, buffer: 1e12, evaluations: 1e7, evaluation_episodes: 100"),
        block("gradient_pairs: 1e12, games: [Pong]"),
        TEXT + "      unused: [{gradient_pairs: 1e12}]\n",
        edited(BLOCK, "&first {objective: reg}\n        - {<<: *first, objective: td_star}"),
    ],
    ids=range(7),
)
def test_what_can_run_is_accepted(text, load):
    assert load(text).size == "quick"


@pytest.mark.parametrize(
    ("keys", "backend", "words"),
    [
        ("source: online, steps: 1e10, buffer: 1e10, gain_period: 0", "local", "GB of memory"),
        ("source: online, steps: 1e10, buffer: 1e10, gain_period: 0", "slurm", "GB of disk"),
    ],
)
def test_within_the_limits_the_machine_decides(keys, backend, words, load):
    jobs = stage.plan(load(block(keys)), "quick", "supervised", lambda _: Dataset(4000)).jobs
    with pytest.raises(UserError, match=words):
        require_room(jobs, Execution(backend=backend))


MISTAKES = {
    "expert steps": (edited("steps: 4000, em", "steps: 1e12, em"), ["expert: `steps`", "10,000,"]),
    "expert episodes": (edited("episodes: 3}", "episodes: 1e12}"), ["at most 100,000,000,"]),
    "frames": (edited("108000", "1e10"), ["`max_frames` must be at most 2,147,483,647"]),
    "alias bomb": (TEXT + BOMB, [f"line {END + 6}:", "1,000,000 values"]),
    "merge bomb": (
        TEXT + BOMB.replace("[", "{<<: [").replace("]", "]}"),
        [f"line {END + 6}:", "1,000,000 values"],
    ),
    "alias loop": (TEXT + "a: &a [*a]", [f"line {END}:", "alias"]),
    "deep lists": (TEXT + "a: " + "[" * 2000 + "]" * 2000, [f"line {END}:", "50 deep"]),
    "deep dashes": (TEXT + "a:\n" + "- " * 2000, [f"line {END + 1}:", "50 deep"]),
    "deep aliases": (
        TEXT + "a0: &a0 []\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000)),
        [f"line {END + 50}:", "50 deep"],
    ),
    "date": (edited("size: quick", "size: 2026-13-45"), [line("size: quick"), "date", "quotes"]),
    "long number": (edited("seed: 0", "seed: " + "9" * 5000), [line("seed: 0")]),
    "tag": (edited("delta: true", "delta: !!bool maybe"), [line("delta: true")]),
    "long list": (edited("seed: 0", f"seed: {[0] * 2000}"), ["expert.seed", "integer"]),
    "open bracket": (edited("[0, 1, 2]", "[0, 1, 2"), [f"starts on {line('[0, 1, 2]')}"]),
    "pasted space": (edited("size: quick", "size:\xa0quick"), [line("size: quick"), "no-break"]),
    "pasted in a block": (block("lr:\xa00.1"), [f"{line(BLOCK)}: this line has a no-break space"]),
    "tab": (edited("  sticky", "\tsticky"), [f"{line('sticky')}: this line has a tab"]),
    "empty": ("# nothing\n", ["no settings"]),
    "thousands": (edited("updates: 160", "updates: 1,500"), ["runs.updates", "`1500`"]),
    "spaced": (edited("updates: 160", "updates: 1 500"), ["runs.updates", "`1500`"]),
    "decimal": (edited("sticky: 0.25", "sticky: 0,5"), ["atari.sticky", "`0.5`"]),
    "thousands in a block": (block("updates: 1,500, lr: 0.1"), [line(BLOCK), "`1,500`", "`1500`"]),
    "decimal in a block": (block("penalty: 0,5"), [line(BLOCK), "`0,5`", "`0.5`"]),
    "decimal in a list": (block("gamma: [0,5, 0,9]"), [line(BLOCK), "`0,5` is read as 0 and 5"]),
    "zeros in a list": (block("updates: [1,000]"), [line(BLOCK), "`1,000` is read as"]),
    "study": (edited("  rank: #", "  my-study: #"), ["studies.my-study: a name", "`my_study`"]),
    "size": (edited("  quick:", "  my size:"), ["starts with a letter", "`my_size`"]),
    "number for a name": (edited("  quick:", "  2026:"), ["starts with a letter"]),
    "own game": (
        edited("own_games: {}", "own_games: {my-game: {imported: true}}"),
        ["own_games.my-game: a name", "digits and underscores", "`my_game`"],
    ),
    "own game's hint": (edited("own_games: {}", "own_games: {SEAQEST: {}}"), ["`Seaquest`"]),
    "own game's lack": (edited("own_games: {}", "own_games: {Xyzzy: {}}"), ["`environment`"]),
    "imported": (TEXT.replace("quick", "imported"), ["sizes.imported", "data/imported"]),
    "second list": (
        TEXT + "studies: [mine]\n",
        [f"line {END}:", f"{line('studies: [')} has", "add this list's items to the first"],
    ),
    "second studies": (
        TEXT + "studies:\n  mine: [{lr: 0.1}]\n",
        [f"line {END}:", f"{line('studies: [')} has", "under the `studies:` of a size"],
    ),
    "second section": (
        TEXT + "learning:\n  lr: 0.1\n",
        [f"line {END}:", f"{line('learning:')} has", "under the first `learning:`"],
    ),
    "game in a block": (block("games: [ALE/Pong-v5]"), ["supervised[1]", "Write `Pong`."]),
}


@pytest.mark.parametrize(("text", "words"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_gets_a_short_message_with_its_place_and_fix(text, words, refusal):
    message = refusal(text)
    assert [word for word in words if word not in message] == [], message


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("MsPacmanNoFrameskip-v4", "Write `MsPacman`."),
        ("ALE/Pong-v5", "Write `Pong`."),
        ("ale_py:ALE/Pong-v5", "Write `Pong`."),
        ("Pong-ramDeterministic-v0", "Write `Pong`."),
        ("ms_pacman", "Write `MsPacman`."),
        ("Ms. Pac-Man", "Write `MsPacman`."),
        ("Q*bert", "Write `Qbert`."),
        ("ALE/Seaqest-v5", "Did you mean `Seaquest`?"),
        ("CartPole-v1", "add `CartPole: {environment: CartPole-v1}` to `own_games`"),
    ],
)
def test_a_game_gets_the_spelling_to_use(typed, advice, refusal):
    assert advice in refusal(edited("games: [MsPacman]", f'games: ["{typed}"]'))


DOUBTS = {
    "no game": (block("games: [Pong]"), ["[1]: this block runs nothing", "Pong to `sizes.quick"]),
    "one game": (block("games: [Pong, MsPacman]"), ["[1]: this block skips Pong"]),
    "no games": (block("games: []"), ["runs nothing"]),
    "maze's games": (block("source: theory, games: [MsPacman]"), ["`games` has no effect"]),
    "thousands": (block("updates: [1,500, 2,500]"), [line(BLOCK), "`1,500` is read as 1 and 500"]),
    "unspaced": (block("updates: [1,500,2,500]"), ["1, 500, 2 and 500"]),
    "decimal": (block("penalty: [0,5]"), ["`0,5` is read as 0 and 5"]),
    "small decimal": (block("weight_decay: [0,001]"), ["`0,001`"]),
    "exponent": (block("lr: [2,5e-4]"), ["`2,5e-4`"]),
    "network": (
        edited("learning:\n", "learning:\n  network: paper\n"),
        ["`learning.network` has no effect", "`sizes.quick.runs.network` overrides it with small"],
    ),
    "edited": (edited("states: 2048", "states: 256"), ["`probes.feature_states` has no effect"]),
    "rollouts": (edited("rollouts:\n", "rollouts:\n  steps: 9\n"), ["sizes.quick.rollouts.steps"]),
    "expert": (edited("episodes: 30", "episodes: 5"), ["sizes.quick.expert.evaluation_episodes"]),
    "by a recipe": (edited("expert:\n", "expert:\n  n_step: 5\n"), ["data_efficient.n_step"]),
    "recipe": (edited("steps: 100000", "steps: 200000"), ["efficient.steps` has no effect"]),
    "by blocks": (edited("lambda: 0 ", "lambda: 0.7 "), ["`learning.lambda`", "td_lambda[0]"]),
    "memory": (
        block("source: gridworld, network: mlp, maze_steps: 1e9"),
        ["`maze_steps` takes about 300.0 GB of memory"],
    ),
}


@pytest.mark.parametrize(("text", "words"), DOUBTS.values(), ids=DOUBTS)
def test_a_valid_file_that_may_mean_something_else_gets_one_warning(text, words, load):
    (warning,) = warnings_for(load(text))
    assert [word for word in words if word not in warning] == [], warning


def test_a_doubtful_list_keeps_its_meaning(load):
    runs = expand(load(block("updates: [1,500, 2,500]")), "quick", "supervised")
    assert {run.settings.updates for run in runs} == {1, 2, 500, 160}


@pytest.mark.parametrize(
    "text",
    [
        block("updates: [1, 500], reset_period: [0,50], target_period: [10,100,1000]"),
        block("penalty: [0,1], weight_decay: [0,1e-4], gamma: [0,0.5]"),
        edited("seeds: [0, 1, 2]", "seeds: [42,123]"),
        edited("learning:\n", "learning:\n  network: small\n"),
        edited("\n  lr: 1.0e-4", "\n  lr: 3.0e-4"),
        edited("      updates: 160", "      lr: 3.0e-4\n      updates: 160"),
    ],
    ids=range(6),
)
def test_a_plain_edit_gets_no_warning(text, load):
    assert warnings_for(load(text)) == []


@pytest.mark.parametrize("size", read_params()["sizes"])
def test_the_shipped_file_gets_no_warning(size, load):
    params = load(WHOLE)
    chosen = params.but(size=size, studies=list(params.sizes[size].studies))
    assert warnings_for(chosen) == []
    assert list(overridden(chosen.but(studies=["evaluation"]))) == []


def test_edits_are_told_from_the_values_that_are_shipped():
    params = read_params()
    for name, recipe in params["expert"].pop("recipes").items():
        params[f"expert.recipes.{name}"] = recipe
    # A probe that was dropped in needs no line in the file.
    for kind in BUILT_IN:
        if kind.details is None:
            params["probes"] = kind.Options.defaults() | params["probes"]
    assert {section: params[section] for section in SHIPPED} == SHIPPED
