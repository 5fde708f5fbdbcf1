"""Golden numbers: a short job of each kind, objective, optimiser, network and probe.

Each column of a trace, and each tensor of weights, is boiled down to its norm and its product with
a fixed wave. Another processor rounds differently, so they need only agree within `TOLERANCE`.
"""

import importlib
import json
import tempfile
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl
import polars.selectors as cs
import torch
from safetensors.numpy import load_file

from tdlens.atari.env import Atari
from tdlens.atari.settings import Emulator
from tdlens.expert.network import RainbowNetwork
from tdlens.expert.settings import Rainbow
from tdlens.keys.identity import ENTRIES
from tdlens.rollouts.job import record_episode
from tdlens.store.layout import RECORD, ROLLOUT, WEIGHTS
from tdlens.store.records import Record
from tdlens.store.rollouts import write_rollout
from tdlens.store.weights import save_weights
from tdlens.store.workspace import Workspace

PATH = Path(__file__).with_suffix(".json")
TOLERANCE = 2e-3
"""As a share of the norm."""
Numbers = dict[str, list[float]]

_ATARI = {"game": "MsPacman", "seed": 0, "max_frames": 400}
_POLE = {"game": "Pole", "seed": 0, "environment": "CartPole-v1", "max_steps": 20}
_RAINBOW = {"network": "small", "n_step": 3, "lr": 1e-3, "batch_size": 4, "update_period": 8}
_RAINBOW |= {"target_period": 30, "warmup": 80, "replay": 100, "steps": 130}
_RAINBOW |= {"evaluation_episodes": 1, "evaluation_epsilon": 0.1}
_RUN = _ATARI | {"network": "small", "batch_size": 4, "updates": 12, "target_period": 4}
_RUN |= {"weight_decay": 0.01, "mc_tail": 0.8, "gain_period": 4, "window": 2, "single_after": 2}
_RUN |= {"lasting_lag": 2, "phases": 2, "delta": False, "feature_probes": 0, "feature_states": 16}
_PROBED = {"delta": True, "dataset_steps": 24, "feature_probes": 2, "snapshot_update": 3}
_PROBED |= {"distance_period": 6, "distance_samples": 12}
_PROBED |= {"gradient_pairs": 8, "gradient_centres": 2}
_LARGE = {"updates": 4, "optimizer": "momentum", "lr": 0.02}
_ONLINE = _RUN | {"steps": 112, "warmup": 100, "buffer": 64, "epsilon_steps": 8}
_ONLINE |= {"evaluations": 1, "evaluation_episodes": 1}
_MAZE = {"game": "Gridworld", "maze_side": 4, "maze_steps": 100, "network": "mlp", "gamma": 0.9}

CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "expert": ("expert", _RAINBOW | _ATARI),
    "expert on vectors": ("expert", _RAINBOW | _POLE),
    "rollout": ("rollout", _ATARI | {"steps": 90, "epsilon": 0.2}),
    "every probe": ("offline", _RUN | _PROBED),
    "mc": ("offline", _RUN | {"objective": "mc", "optimizer": "rmsprop", "clip_rewards": False}),
    "reg": ("offline", _RUN | {"objective": "reg", "optimizer": "sgd", "lr": 0.003}),
    "td_star": ("offline", _RUN | {"objective": "td_star", "loss": "squared_or_absolute"}),
    "sarsa": ("offline", _RUN | {"objective": "sarsa", "optimizer": "momentum", "lr": 0.01}),
    "td_lambda": ("offline", _RUN | {"objective": "td_lambda", "lambda": 0.5}),
    "td_lambda of Q": (
        "offline",
        _RUN | {"objective": "td_lambda", "lambda": 0.9, "lambda_form": "q"},
    ),
    "random_labels": ("offline", _RUN | {"objective": "random_labels", "dataset_steps": 40}),
    "remedies": ("offline", _RUN | {"penalty": 0.01, "layer_norm": True, "reset_period": 6}),
    "torch's optimiser": ("offline", _RUN | {"optimizer": "torch.optim:Adagrad"}),
    "nature": ("offline", _RUN | _LARGE | {"network": "nature"}),
    "paper": ("offline", _RUN | _LARGE | {"network": "paper"}),
    "online": ("online", _ONLINE | {"withhold": 0.3, "delta": True}),
    "online on vectors": (
        "online",
        _ONLINE | _POLE | {"network": "mlp", "withhold": 0.3, "withhold_by": "random"},
    ),
    "gridworld": ("gridworld", _RUN | _MAZE | {"lr": 0.01, "feature_probes": 2}),
    "theory": ("theory", {"seed": 0, "srank_delta": 0.01, "maze_side": 5, "theory_iterations": 6}),
}
"""Each case's kind of job and its settings."""


def stored() -> dict[str, Numbers]:
    return json.loads(PATH.read_bytes())["cases"]


def store(cases: dict[str, Numbers]) -> None:
    blocks = [
        f" {json.dumps(case)}: {{\n"
        + ",\n".join(f"  {json.dumps(name)}: {json.dumps(pair)}" for name, pair in numbers.items())
        + "\n }"
        for case, numbers in cases.items()
    ]
    text = '{"format_version": 1, "cases": {\n' + ",\n".join(blocks) + "\n}}\n"
    PATH.write_text(text, encoding="utf-8")


def differences(found: Numbers, golden: Numbers) -> list[str]:
    """The golden numbers that are missing or have moved. New ones are no difference."""
    return [
        name
        for name, pair in golden.items()
        if name not in found or not np.allclose(found[name], pair, 0, TOLERANCE * pair[0] + 1e-9)
    ]


def measure(case: str) -> Numbers:
    kind, settings = CASES[case]
    with tempfile.TemporaryDirectory() as folder:
        home = Path(_inputs().name)
        space = Workspace(Path(folder), home, {"expert": home / WEIGHTS, "rollout": home / ROLLOUT})
        importlib.import_module(ENTRIES[kind]).run(settings, space)
        arrays = (item for path in sorted(space.out.iterdir()) for item in _arrays(path))
        return {name: _boiled_down(array) for name, array in arrays}


@cache
def _inputs() -> "tempfile.TemporaryDirectory[str]":
    """An untrained expert, and random play with made-up values: no case rests on another."""
    folder = tempfile.TemporaryDirectory()
    home, env = Path(folder.name), Atari("MsPacman", Emulator.pick(_ATARI))
    network = RainbowNetwork(Rainbow.pick(_RAINBOW | _ATARI), env.actions)
    network.initialise(torch.Generator().manual_seed(0), 0.1)
    save_weights(network, home / WEIGHTS)
    Record("", _RAINBOW, {}, "", "cpu", {}, {}, {}).write(home / RECORD)
    rng = np.random.default_rng(0)
    cut, ended = (record_episode(env, lambda _: rng.random(env.actions), s, 1) for s in (0, 1))
    # The game starts with a tune, during which nothing moves.
    episodes = [
        type(episode)(*(rows[65:] for rows in episode[:5]), episode is ended, episode.seed)
        for episode in (cut, ended)
    ]
    write_rollout(home / ROLLOUT, episodes, {})
    return folder


def _arrays(path: Path) -> Iterator[tuple[str, np.ndarray]]:
    if path.suffix == ".safetensors":
        yield from ((f"weights {name}", array) for name, array in sorted(load_file(path).items()))
    elif path.suffix == ".h5":
        with h5py.File(path) as file:
            for name in (*sorted(set(file) - {"episodes"}), "episodes/length"):
                yield name, file[name][:]
    elif path.suffix == ".parquet":
        table = pl.read_parquet(path)
        if "low" in table and "gain" not in table:
            # Rounding can move a sample into the next bin, which these barely notice.
            table = table.with_columns(pl.col("count").cum_sum() + pl.col("count").sum())
            table = table.drop("sum", strict=False)
        labels = table.select(~cs.numeric()).columns
        parts = table.partition_by(labels, as_dict=True) if labels else {(): table}
        for group, rows in parts.items():
            for column in rows.select(cs.numeric()):
                yield " ".join([path.stem, *map(str, group), column.name]), column.to_numpy()


def _boiled_down(array: np.ndarray) -> list[float]:
    values = np.nan_to_num(array.astype(float).ravel(), nan=0, posinf=0, neginf=0)
    pair = np.linalg.norm(values), values @ np.cos(np.arange(len(values)))
    return [float(f"{number:.6g}") for number in pair]
