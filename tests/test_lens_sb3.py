"""The callback, against the real Stable-Baselines3."""

import copy

import gymnasium
import numpy as np
import polars as pl
import pytest
import torch
from stable_baselines3 import A2C, DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.callbacks import CheckpointCallback, ConvertCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize
from torch.testing import assert_close

import tdlens
from loops import UNREMARKED, own_gain
from tdlens.sb3 import LensCallback

pytestmark = UNREMARKED
OFTEN = {"gain_period": 1, "window": 2, "single_after": 0, "feature_probes": 2, "phases": 2}
OFTEN |= {"interference_probes": 2, "interference_samples": 4, "capacity_probes": 1}
OFTEN |= {"capacity_steps": 2, "fixed_states": 8, "churn_period": 2}
LEAN = {
    "optimize_memory_usage": True,
    "replay_buffer_kwargs": {"handle_timeout_termination": False},
}
KINDS = {
    "n-step DQN": (DQN, {"n_steps": 3}),
    "lean DQN": (DQN, LEAN),
    "SAC": (SAC, {}),
    "SAC with gSDE": (SAC, {"use_sde": True, "n_steps": 2}),
    "TD3": (TD3, {}),
    "DDPG": (DDPG, {}),
    "PPO": (PPO, {}),
    "PPO with a clipped value loss": (PPO, {"clip_range_vf": 0.01, "n_epochs": 2}),
    "PPO that stops early": (PPO, {"target_kl": 1e-5}),
}


def _model(kind, environments=2, **options):
    name = "CartPole-v1" if kind in (DQN, PPO) else "Pendulum-v1"
    env = make_vec_env(lambda: gymnasium.make(name, max_episode_steps=11), environments)
    shared = {"batch_size": 8, "learning_rate": 0.01, "seed": 0, "policy_kwargs": {"net_arch": [8]}}
    replay = {"learning_starts": 30, "buffer_size": 50, "train_freq": 3}
    shared |= {"n_steps": 16, "n_epochs": 1} if kind is PPO else replay
    return kind("MlpPolicy", env, **shared | options)


@pytest.mark.parametrize("name", KINDS)
def test_training_is_bit_identical(name, tmp_path):
    (kind, options), ends = KINDS[name], []
    for callback in (None, LensCallback(tmp_path, **OFTEN)):
        model = _model(kind, **options).learn(64, callback)
        ends.append([model.policy.state_dict(), torch.get_rng_state(), np.random.rand()])  # noqa: NPY002
    assert_close(*ends, rtol=0, atol=0)
    assert callback.lens.left_out.keys() == (set() if kind is DQN else {"churn"})
    wanted = {"gain", "delta_abs", "srank", "dormant", "interference", "capacity_error"}
    wanted = wanted - {"delta_abs"} if kind is PPO else wanted
    assert {f"tdlens/{key}" for key in wanted} <= model.logger.name_to_value.keys()
    assert len(own_gain(callback.lens, "single")) == callback.lens.updates > 1


@pytest.mark.slow
@pytest.mark.parametrize("kind", [DQN, SAC, PPO])
def test_training_on_pixels_is_bit_identical(kind, tmp_path):
    options = {"n_steps": 12, "n_epochs": 1} if kind is PPO else {"buffer_size": 30}
    options |= {} if kind is PPO else {"learning_starts": 18}
    options |= {"policy_kwargs": {"share_features_extractor": True}} if kind is SAC else {}
    ends = []
    for callback in (None, LensCallback(tmp_path, **OFTEN)):
        env = FakeImageEnv(screen_height=40, screen_width=40, discrete=kind is not SAC)
        env.observation_space.seed(0)
        model = kind("CnnPolicy", env, batch_size=4, seed=0, **options).learn(24, callback)
        ends.append(model.policy.state_dict())
    assert_close(*ends, rtol=0, atol=0)
    assert callback.lens.left_out.keys() <= {"churn"} and len(own_gain(callback.lens, "single"))


@pytest.mark.parametrize(
    ("kind", "options", "function"),
    [
        (DQN, {"n_steps": 3}, "smooth_l1_loss"),
        (DQN, LEAN, "smooth_l1_loss"),
        (TD3, {"target_policy_noise": 0.0, "n_steps": 2}, "mse_loss"),
        (SAC, {"ent_coef": "auto_0.7"}, "mse_loss"),
        (PPO, {}, "mse_loss"),
    ],
)
def test_targets_are_those_that_the_library_trains_on(
    kind, options, function, tmp_path, monkeypatch
):
    ours, theirs, original = {}, {}, getattr(torch.nn.functional, function)

    class Targets(tdlens.Probe):
        def before(self, update, batch):
            ours[update] = self.objective.targets(batch.rows)

    def loss(first, second, **named):
        if not named:
            wanted = first if kind is PPO else second
            theirs[callback.lens.updates + 1] = wanted.flatten().numpy()
        return original(first, second, **named)

    monkeypatch.setattr(torch.nn.functional, function, loss)
    # Without its noise, SAC's policy draws the same action for the library and for the probe.
    monkeypatch.setattr(torch.distributions.Normal, "rsample", lambda normal: normal.loc)
    callback = LensCallback(tmp_path, probe=Targets, gain_period=0, interference_probes=0)
    _model(kind, **options).learn(96, callback)
    assert len(ours) > 10 and ours.keys() == theirs.keys()
    assert np.array([*ours.values()]) == pytest.approx(np.array([*theirs.values()]), abs=1e-5)


@pytest.mark.parametrize("kind", [SAC, TD3, PPO])
def test_under_sgd_on_one_sample_single_is_the_librarys_step(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.distributions.Normal, "rsample", lambda normal: normal.loc)
    options = {"policy_kwargs": {"net_arch": [8], "optimizer_class": torch.optim.SGD}}
    options |= {
        PPO: {"normalize_advantage": False, "n_steps": 8},
        TD3: {"target_policy_noise": 0},
    }.get(kind, {})
    callback = LensCallback(tmp_path, **OFTEN)
    _model(kind, 1, batch_size=1, learning_rate=1e-3, **options).learn(
        8 if kind is PPO else 45, callback
    )
    assert own_gain(callback.lens, "single") == pytest.approx(own_gain(callback.lens), rel=1e-2)


def test_an_n_step_buffer_discounts_by_its_own_gamma(tmp_path):
    model = _model(DQN, n_steps=3)
    model.replay_buffer.gamma = 0.5
    model.learn(64, callback := LensCallback(tmp_path, **OFTEN))
    assert not callback.lens.left_out and len(own_gain(callback.lens)) == model._n_updates


def test_a_loss_that_is_not_the_librarys_gets_no_gain(tmp_path):
    model, callback = _model(DQN), LensCallback(tmp_path, **OFTEN)
    callback.options["loss"] = lambda values, targets: (values - targets) ** 2
    model.learn(64, callback)
    assert "Huber" in callback.lens.left_out["gain"]
    assert "tdlens/gain" not in model.logger.name_to_value


class Clock(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros(1, "f4"), {}

    def step(self, action):
        self.time += 1
        return np.full(1, self.time / 100, "f4"), 1.0, False, False, {}


@pytest.mark.filterwarnings("ignore:The last trajectory")
@pytest.mark.parametrize("options", [{}, LEAN])
@pytest.mark.parametrize("reset", [True, False])
def test_a_second_learn_continues_the_traces_but_no_episode(options, reset, tmp_path):
    more = {"learning_starts": 0, "train_freq": 10, "policy_kwargs": {"net_arch": [8]}}
    model = DQN("MlpPolicy", Clock(), 0.01, 100, seed=0, **more | options)
    model.learn(10, callback := LensCallback(tmp_path, single=False))
    model.set_env(model.get_env(), force_reset=True)
    model.learn(10, callback, reset_num_timesteps=reset)
    gain = pl.read_parquet(tmp_path / "gain.parquet")
    assert set(gain["update"]) == {1, 2} and gain["offset"].abs().max() == 9


def test_ctrl_c_leaves_traces_that_a_loaded_checkpoint_continues(tmp_path):
    def interrupt(names, _):
        if names["self"].num_timesteps == 90:
            raise KeyboardInterrupt
        return True

    model, options = _model(DQN, 1), {"feature_states": 40, "feature_probes": 4, "single": False}
    attributes = copy.copy(vars(model)).keys()
    callbacks = [LensCallback(tmp_path / "run", **options), CheckpointCallback(60, str(tmp_path))]
    with pytest.raises(KeyboardInterrupt):
        model.learn(150, [*callbacks, ConvertCallback(interrupt)])
    assert pl.read_parquet(tmp_path / "run/gain.parquet")["update"].max() == model._n_updates == 19
    assert vars(model).keys() - attributes <= {"_logger"}

    loaded = DQN.load(tmp_path / "rl_model_60_steps", _model(DQN, 1).get_env())
    loaded.set_logger(configure(str(tmp_path), ["csv"]))
    loaded.learn(90, LensCallback(tmp_path / "run", **options), reset_num_timesteps=False)
    steps = pl.read_parquet(tmp_path / "run/step_size.parquet")
    assert steps["update"].to_list() == list(range(1, loaded._n_updates + 1))
    features = pl.read_parquet(tmp_path / "run/features.parquet")
    assert features.select("update", "states").rows() == [(u, 40) for u in (0, 10, 20, 30, 39)]
    assert pl.read_csv(tmp_path / "progress.csv")["tdlens/gain"].count() > 0
    with pytest.raises(tdlens.UserError, match="not empty"):
        _model(DQN, 1).learn(40, LensCallback(tmp_path / "run", **options))


QUICK = {"single": False, "interference_probes": 0, "feature_probes": 0, "window": 1}


def _loaded(model, home):
    model.save(home / "model")
    loaded = DQN.load(home / "model", _model(DQN, 1).get_env())
    loaded.replay_buffer = copy.deepcopy(model.replay_buffer)
    return loaded


@pytest.mark.parametrize("steps", [45, 60, 75])
@pytest.mark.parametrize("options", [{"learning_rate": 0.02}, {"target_update_interval": 5}])
def test_another_loaded_model_is_refused_a_runs_folder(options, steps, tmp_path):
    _model(DQN, 1).learn(60, LensCallback(folder := tmp_path / "run", **QUICK))
    before = {path: path.read_bytes() for path in folder.iterdir()}
    other = _loaded(_model(DQN, 1, **options).learn(steps), tmp_path)
    with pytest.raises(tdlens.UserError, match="does not continue the run"):
        other.learn(60, LensCallback(folder, **QUICK))
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


@pytest.mark.parametrize("reset", [False, True])
def test_a_job_that_ended_in_warm_up_is_continued(reset, tmp_path):
    model = _model(DQN, 1)
    for steps in (15, 15, 45, 45):
        model.learn(steps, LensCallback(tmp_path / "run", **QUICK), reset_num_timesteps=reset)
        model = _loaded(model, tmp_path)
    probed = tdlens.load_traces(tmp_path / "run", "step_size")["update"].to_list()
    assert probed == list(range(1, model._n_updates + 1)) and model._n_updates >= 10


def test_a_checkpoint_from_warm_up_begins_the_run_again(tmp_path):
    model = _model(DQN, 1).learn(15)
    early = _loaded(model, tmp_path)
    for one, steps in ((model, 45), (early, 30)):
        callback = LensCallback(tmp_path / "run", updates=20, **QUICK)
        one.learn(steps, callback, reset_num_timesteps=False)
    folders = [tmp_path / "run", *tmp_path.glob("run/superseded/*")]
    assert [len(tdlens.load_traces(folder, "step_size")) for folder in folders] == [5, 10]


def test_learn_returns_though_no_save_succeeds(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError("No space left on device")

    callback = LensCallback(tmp_path, **QUICK)
    with monkeypatch.context() as patch, pytest.warns(UserWarning, match="could not save"):
        patch.setattr("tdlens.lens.folder.files.write_traces", fail)
        model = _model(DQN, 1).learn(60, callback)
    assert len(tdlens.load_traces(callback.lens.save(), "step_size")) == model._n_updates == 10


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: A2C("MlpPolicy", "CartPole-v1"), "not A2C"),
        (lambda: DQN("MlpPolicy", VecNormalize(make_vec_env("CartPole-v1"))), "VecNormalize"),
    ],
)
def test_what_it_refuses_it_names(make, words, tmp_path):
    with pytest.raises(tdlens.UserError, match=words):
        make().learn(10, LensCallback(tmp_path))
