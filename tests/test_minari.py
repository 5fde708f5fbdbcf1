"""Datasets that Minari itself wrote."""

from pathlib import Path

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

import tdlens
from tdlens.params import load_params
from tdlens.project.synthetic import form_of_game
from tdlens.rollouts.minari import import_minari
from tdlens.store.rollouts import read_frames, read_rollout

PICTURES, MOVES = spaces.Box(0, 255, (210, 160, 3), np.uint8), spaces.Discrete(3)
STORED = Path("data/imported/Demos/rollout.h5")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:minari")


@pytest.fixture
def write(inside, tmp_path, monkeypatch):
    """Two episodes of 20 steps, the first terminated. Step t shows 5t, and pays t."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))

    def write(space=PICTURES, moves=MOVES, **options):
        last, never = [False] * 19 + [True], [False] * 20
        episodes = [
            EpisodeBuffer(
                observations=[np.full(space.shape, 5 * t, space.dtype) for t in range(21)],
                actions=[np.full(moves.shape, t % 3, moves.dtype) for t in range(20)],
                rewards=list(range(20)),
                terminations=terminations,
                truncations=truncations,
                infos={},
            )
            for terminations, truncations in ((last, never), (never, last))
        ]
        minari.create_dataset_from_buffers(
            "demos-v0", episodes, observation_space=space, action_space=moves, **options
        )
        return tmp_path / "minari/demos-v0"

    return write


@pytest.mark.parametrize("options", [{}, {"jpeg_encoding": False}], ids=["jpeg", "raw"])
def test_pictures_and_endings_come_through(write, options):
    with h5py.File(write(**options) / "data/main_data.hdf5") as file:
        assert (file["episode_0/observations"].ndim == 4) == bool(options)
    import_minari("demos-v0", "Demos")
    rollout, frames = read_rollout(STORED), np.concatenate(list(read_frames(STORED)))
    assert frames.shape == (42, 84, 84)
    assert frames.mean(axis=(1, 2)) == pytest.approx(list(range(0, 105, 5)) * 2, abs=1)
    assert rollout.terminated.tolist() == [True, False]
    assert rollout.rewards.tolist() == list(range(20)) * 2
    assert rollout.actions.tolist() == [t % 3 for t in range(20)] * 2


@pytest.mark.slow
def test_an_imported_dataset_goes_through_the_pipeline(write, inside):
    folder = write(spaces.Box(0, 200, (3,)))
    assert "40 steps in 2 episodes" in inside.run("tdlens", "import-minari", folder, "Demos")
    with inside.params() as params:
        params["own_games"] = {"Demos": {"imported": True}}
        params["sizes"]["tiny"]["games"] = ["Demos"]
    inside.study({"network": "mlp", "objective": ["sarsa", "mc"]})
    assert inside.repro() == {"experts": (0, 0), "rollouts": (0, 0), "mine": (2, 0)}
    scored = set(tdlens.load_traces("mine").select("objective", "scored_by").rows())
    # Without an expert, a supervised run has nothing to bootstrap its TD score from.
    assert scored == {(o, s) for o in ("sarsa", "mc") for s in ("own", "mc")} | {("sarsa", "td")}


def test_a_dataset_that_was_never_imported_names_the_command(inside):
    with inside.params() as params:
        params["own_games"] = {"Demos": {"imported": True}}
    with pytest.raises(tdlens.UserError, match="`tdlens import-minari DATASET Demos`"):
        form_of_game(load_params(), "Demos")


def _shorten(file):
    del file["episode_1/actions"]
    file["episode_1/actions"] = [0, 1]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (_shorten, "episode 1 lacks one action"),
        (lambda file: file["episode_0/actions"].__setitem__(3, 7), "an action outside"),
        (lambda file: file["episode_0/terminations"].__setitem__(3, True), "ends before"),
        (lambda file: file.__delitem__("episode_1/rewards"), "cannot be read"),
    ],
)
def test_a_malformed_dataset_gets_one_message(write, spoil, words):
    with h5py.File((folder := write()) / "data/main_data.hdf5", "r+") as file:
        spoil(file)
    with pytest.raises(tdlens.UserError, match=words):
        import_minari(str(folder), "Demos")
    assert not STORED.parent.exists()


def test_continuous_actions_and_a_missing_dataset_are_refused(write):
    write(moves=spaces.Box(0, 3, (1,)))
    for dataset, words in (("demos-v0", "needs `Discrete`"), ("other-v0", "neither a folder")):
        with pytest.raises(tdlens.UserError, match=words):
            import_minari(dataset, "Demos")


def _import_one(observations, tmp_path, monkeypatch, *kind, env=None):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    monkeypatch.chdir(tmp_path)
    steps = len(observations) - 1
    episode = EpisodeBuffer(
        observations=observations.astype(np.uint8),
        actions=np.zeros(steps, int),
        rewards=[0.0] * steps,
        terminations=[False] * steps,
        truncations=[False] * steps,
        infos={},
    )
    space = spaces.Box(0, 255, observations.shape[1:], np.uint8)
    minari.create_dataset_from_buffers(
        "one-v0", [episode], env, observation_space=space, action_space=MOVES, jpeg_encoding=False
    )
    cautions = import_minari("one-v0", "Demos", *kind).results["cautions"]
    return np.concatenate(list(read_frames(STORED))), " ".join(cautions)


SHADES = 10 * np.maximum(0, np.arange(6)[:, None] + np.arange(-3, 1))
STACKS = np.broadcast_to(SHADES[..., None, None], (6, 4, 84, 84))


@pytest.mark.parametrize(
    "stacks", [STACKS, STACKS[..., None], np.moveaxis(STACKS, 1, 3)], ids=lambda s: str(s.shape)
)
def test_each_stacks_newest_frame_is_kept(stacks, tmp_path, monkeypatch):
    frames, cautions = _import_one(stacks, tmp_path, monkeypatch)
    assert (frames.shape, frames[:, 0, 0].tolist()) == ((6, 84, 84), [0, 10, 20, 30, 40, 50])
    assert "newest frame" in cautions


def test_channels_are_not_taken_for_a_stack(tmp_path, monkeypatch):
    with pytest.raises(tdlens.UserError, match="neither single pictures nor stacks"):
        _import_one(STACKS[:, ::-1], tmp_path, monkeypatch)


@pytest.mark.parametrize(("top", "kind"), [(9, ()), (255, ("grid",))])
def test_a_grid_keeps_its_codes(top, kind, tmp_path, monkeypatch):
    grids = np.random.default_rng(0).integers(top, size=(3, 7, 7, 3))
    assert np.array_equal(_import_one(grids, tmp_path, monkeypatch, *kind)[0], grids)


@pytest.mark.parametrize("pooled", [False, True])
def test_the_import_says_how_atari_frames_differ(pooled, tmp_path, monkeypatch):
    env = gymnasium.make("ale_py:ALE/Asteroids-v5", repeat_action_probability=0, frameskip=1)
    env = gymnasium.wrappers.AtariPreprocessing(env) if pooled else env
    screens = np.zeros((2, *env.observation_space.shape))
    _, cautions = _import_one(screens, tmp_path, monkeypatch, env=env)
    assert "actions stick with probability 0" in cautions
    assert ("not the maximum" in cautions, "frame skip is 1" in cautions) == (not pooled,) * 2
