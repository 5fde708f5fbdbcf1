"""Write an archive of a small project, as a release leaves it.

    PYTHONPATH=<a checkout of the release>/stages python tests/released/make.py <archive>

It has a finished job of every kind, with and without plug-ins, and four interrupted ones. The file
`expected.json` in it holds what that release gave for their networks and traces. The first
release's archive lacks the study `loose`, whose plug-ins draw from NumPy or import a helper.
"""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
from ruamel.yaml import YAML
from safetensors.numpy import load_file

import tdlens
from tdlens.expert import job, stage
from tdlens.fanout.job import pin
from tdlens.params import load_params
from tdlens.store.checkpoint import save_checkpoint
from tdlens.store.workspace import Workspace

OWN = """
from pathlib import Path

import tdlens
from tdlens.learning.targets import one_step


class Scaled(tdlens.Bootstrapped):
    def targets(self, rows):
        scale = float(Path("stages/plugins/data/scale.txt").read_text())
        rewards = scale * self.data.reward[rows]
        return one_step(rewards, self.data.discount[rows], self.next_values(rows))


class Pause(tdlens.Probe):
    def after(self, update, batch, result):
        while update == 25 and Path("pause").exists():
            Path(f"paused-{self.learner.settings.objective}").touch()


def corner(shape, outputs):
    from torch import nn

    layers = nn.AvgPool2d(21), nn.Flatten(), nn.Linear(64, 8), nn.ReLU(), nn.Linear(8, outputs)
    return nn.Sequential(*layers)


def fire(game, actions):
    return lambda state: [float(action == 1) for action in range(actions)]
"""
LOOSE = """
import numpy as np
import torch


def drawing(weights, lr):
    return torch.optim.SGD(weights, lr * np.random.uniform(1, 2))


def plain(weights, lr):
    return torch.optim.SGD(weights, lr)
"""
FILES = {
    "plugins/own.py": OWN,
    "plugins/loose.py": LOOSE,
    "plugins/helped.py": "from helper import make\n",
    "plugins/data/scale.txt": "2",
    "helper.py": "from torch.optim import SGD as make\n",
}
POLE = {"games": ["Pole"]}
PAUSED = POLE | {"probe": "plugins.own:Pause", "batch_size": 4}
STUDIES = {
    "done": [
        POLE | {"objective": ["q_learning", "plugins.own:Scaled", "plugins.n_step:NStep(n=2)"]},
        POLE | {"source": "online", "optimizer": "rmsprop"},
        {"network": "plugins.own:corner", "optimizer": "torch.optim:AdamW", "games": ["Breakout"]},
        {"source": "gridworld", "maze_side": 4, "maze_steps": 100},
        {"source": "theory", "maze_side": 4, "theory_iterations": 4, "linear_steps": 5},
    ],
    "paused": [
        PAUSED | {"objective": "td_lambda", "lambda": 0.5, "optimizer": "rmsprop"},
        PAUSED | {"source": "online"},
        PAUSED | {"objective": "sarsa", "optimizer": "momentum"},
    ],
    "loose": [
        POLE
        | {"optimizer": ["plugins.loose:drawing", "plugins.loose:plain", "plugins.helped:make"]}
        | {"weight_decay": 0}
    ],
}


def write_params():
    yaml = YAML(typ="safe")
    params = yaml.load(Path("params.yaml"))
    params["own_games"] = {
        "Pole": {"environment": "CartPole-v1", "max_steps": 30},
        "Breakout": {"expert": "plugins.own:fire"},
    }
    params["atari"]["max_frames"] = 120
    params["execution"].update(checkpoint_seconds=0, workers=3)
    params.update(size="tiny", studies=["done"], sizes={"tiny": params["sizes"]["tiny"]})
    tiny = params["sizes"]["tiny"]
    tiny.update(games=["Pole", "Breakout"], seeds=[0], studies=STUDIES)
    tiny["rollouts"] = dict.fromkeys(tiny["rollouts"], 60)
    params["expert"].pop("per_seed", None)
    tiny["runs"].update(network="mlp", window=3, feature_states=32, gain_period=10)
    params["sizes"]["more"] = tiny | {"games": ["Pole"], "expert": tiny["expert"] | {"steps": 500}}
    Path("params.yaml").write_text(json.dumps(params, indent=1))


def interrupt_expert():
    class Stopping(Workspace):
        def tick(self, state, done):
            if done > 0.7:
                save_checkpoint(state, self.folder / "checkpoint.npz")
                raise KeyboardInterrupt

    (task,) = pin(stage.plan(load_params(), "more"))
    with contextlib.suppress(KeyboardInterrupt):
        job.run(task.job.settings, Stopping(task.folder, Path()))


def main(archive):
    subprocess.run(["tdlens", "init", "."], check=True)
    Path("stages/plugins/data").mkdir()
    for name, text in FILES.items():
        Path("stages", name).write_text(text)
    write_params()
    subprocess.run(["dvc", "repro"], check=True)
    subprocess.run(["tdlens", "runs", "tiny", "loose"], check=True)

    Path("pause").touch()
    stage = subprocess.Popen(["tdlens", "runs", "tiny", "paused"])
    while len(list(Path().glob("paused-*"))) < 3:
        time.sleep(0.2)
    stage.terminate()
    stage.wait()
    Path("pause").unlink()
    interrupt_expert()
    shutil.copytree(".work/running", "interrupted")
    subprocess.run(["tdlens", "runs", "tiny", "paused"], check=True)
    subprocess.run(["tdlens", "experts", "more"], check=True)
    weights = load_file("data/more/experts/Pole/weights.safetensors")

    state = np.array([[0.1, -0.2, 0.3, -0.4]], np.float32)
    expected = {}
    for study in STUDIES:
        gain = tdlens.load_traces(study).filter(game="Pole")
        for (run,), rows in gain.partition_by("run", as_dict=True).items():
            outputs = tdlens.load_network(study, run)(state)[0].tolist()
            expected[f"{study}/{run}"] = {"gain": rows["gain"].to_list(), "outputs": outputs}
    expert = weights["value.2.bias"].tolist()
    facts = {"state": state.tolist(), "runs": expected, "expert": expert}
    Path("expected.json").write_text(json.dumps(facts))

    for folder in (".work", "data/more", "data/tiny/runs/paused", "data/tiny/weights/paused"):
        shutil.rmtree(folder)
    os.renames("interrupted", ".work/running")
    left_out = {".git", "cache", "tmp", "installed", "__pycache__", "summary"}

    def keep(entry):
        name = Path(entry.name)
        unwanted = name.name in left_out or name.name.startswith("paused-")
        return None if unwanted or name == Path("reports/tiny") else entry

    with tarfile.open(archive, "w:xz") as file:
        file.add(".", filter=keep)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as home:
        os.chdir(home)
        main(target)
