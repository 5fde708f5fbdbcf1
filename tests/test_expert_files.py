"""A user's expert is keyed by what its files hold."""

import json
import re
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from ruamel.yaml import YAML
from safetensors.numpy import save_file

import tdlens
from project import ROOT, Project, computed, counts
from small import Small
from tdlens.errors import UserError
from tdlens.fanout.expert_files import expert_files
from tdlens.fanout.job import finished_folder, pin
from tdlens.fanout.settings import Execution
from tdlens.fanout.worker import execute
from tdlens.keys.contents import contents
from tdlens.keys.identity import key_of
from tdlens.params import load_params
from tdlens.planning import rollouts
from tdlens.store.layout import SHARED
from tdlens.store.rollouts import read_rollout

SIZE = {"expert": {"recipe": "minatar"}, "rollouts": {"steps": 30, "held_out": 0}}
POLE = {"game": "Pole", "environment": "CartPole-v1"}
LINEAR = """
import numpy as np
def make(game, actions):
    weights = np.load(f"{game}.npz")["weights"]
    return lambda state: weights @ state
"""


def _linear(small, scale=1.0):
    np.savez("Pole.npz", weights=scale * np.eye(2, 4))
    small.write("plugins/own.py", LINEAR)
    small.study({"objective": "reg"}, **SIZE)
    with small.params() as params:
        params["own_games"]["Pole"]["expert"] = "plugins.own:make"


def _recipe(language):
    section = (ROOT / "docs/data.md").read_text().partition("### A Stable-Baselines3 agent")[2]
    return re.search(rf"```{language}\n(.*?)```", section, re.DOTALL)[1]


@pytest.mark.slow
def test_the_manuals_agent_counts_by_its_weights(small):
    from stable_baselines3 import DQN

    def run():
        small.run()
        return computed(counts(small.output))

    def first_values():
        return read_rollout(Path("data/mine/rollouts/CartPole/seed0.h5")).expert_q[0]

    agent = DQN("MlpPolicy", "CartPole-v1", seed=0, buffer_size=50, learning_starts=8).learn(16)
    agent.save("agents/cartpole")
    small.write("plugins/agent.py", _recipe("python"))
    small.study({"objective": "reg"}, games=["CartPole"], **SIZE)
    with small.params() as params:
        params |= YAML(typ="safe").load(_recipe("yaml"))
    everything = {"experts": 1, "rollouts": 1, "one": 1}
    assert run() == everything
    before, saved = first_values(), Path("agents/cartpole.zip").read_bytes()

    DQN.load("agents/cartpole").save("moved")
    assert Path("moved.zip").read_bytes() != saved
    Path("agents/cartpole.zip").unlink()
    with small.params() as params:
        params["own_games"]["CartPole"]["expert"] = "plugins.agent:make_policy(path='moved')"
    assert run() == {}
    assert not tdlens.load_traces("one", "loss").is_empty()

    agent.q_net.q_net[-1].bias.data += 1
    agent.save("moved")
    with pytest.raises(UserError, match="the files that their expert loads changed"):
        tdlens.load_traces("one", "loss")
    assert run() == everything
    assert "because the files that their expert loads changed" in small.output
    assert first_values() == pytest.approx(before + 1, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("{}.pt", lambda path, array: torch.save({"w": torch.from_numpy(array)}, path)),
        ("{}.npz", lambda path, array: np.savez(path, w=array)),
        ("{}.npy", np.save),
    ],
)
def test_a_file_counts_by_its_arrays(name, save, tmp_path, monkeypatch):
    paths = [tmp_path / name.format(stem) for stem in ("first", "again", "other")]
    for day, (path, value) in enumerate(zip(paths, (1.0, 1.0, 2.0), strict=True)):
        monkeypatch.setattr(time, "time", lambda day=day: 1e9 + 86_400 * day)
        save(path, np.full(3, value))
    first, again, other = map(contents, paths)
    assert first == again != other


def test_only_the_path_leaves_the_key():
    def key(arguments, digest="a"):
        settings = {"expert": f"plugins.own:make({arguments})"}
        return key_of(settings, "code", {"expert's argument path": digest})

    assert key("path='here', noise=1") == key("noise=1, path='there'")
    assert key("path='here', noise=1") != key("path='here', noise=2")
    assert key("path='here'") != key("path='here'", digest="b")


def test_files_are_found_however_they_are_read(small):
    small.write(
        "plugins/own.py",
        "import json\nfrom pathlib import Path\nfrom safetensors.numpy import load_file\n"
        "TABLE = json.loads(Path('table.json').read_text())\n"
        "def make(game, actions, folder, name):\n"
        "    load_file(f'{game}.safetensors')\n"
        "    Path('log.txt').write_text(game), Path('stages/plugins/data/own.txt').read_text()\n"
        "    return lambda state: int(max(Path(folder).iterdir()).read_text())\n",
    )
    small.write("plugins/data/own.txt", "")
    Path("table.json").write_text(json.dumps([1]))
    save_file({"w": np.ones(1)}, "Pole.safetensors")
    Path("saves").mkdir()
    Path("saves/1").write_text("0")
    settings = POLE | {"expert": "plugins.own:make(folder='saves', name='x')"}
    first = expert_files(settings)
    assert first.inputs.keys() == {"expert's argument folder", "expert's files"}
    files = {path.name for path in first.stamps if path.is_file() and path.suffix != ".py"}
    assert files == {"table.json", "Pole.safetensors", "1", "own.txt"}
    assert expert_files(settings) is first
    Path("saves/2").write_text("1")
    changed = first.inputs.items() - expert_files(settings).inputs.items()
    assert [name for name, _ in changed] == ["expert's argument folder"]


@pytest.mark.slow
def test_nothing_is_kept_of_a_job_whose_expert_changed_under_it(small):
    _linear(small)
    (task,) = pin(rollouts.plan(load_params(), "mine"))

    def replace_agent(done):
        np.savez("Pole.npz", weights=np.ones((2, 4)))

    for _ in ("while it runs", "before it starts"):
        with pytest.raises(UserError, match="files changed during this stage"):
            execute(task, Execution(), 0, SHARED, replace_agent)
        assert not task.folder.exists()
        assert not finished_folder(task.key).exists()


@pytest.mark.slow
@pytest.mark.parametrize("made_by", ["clone", "init"])
def test_dvc_notices_another_agent(made_by, tmp_path, monkeypatch, capsys):
    project = clone = Project.create(tmp_path / "clone")
    if made_by == "init":
        clone.run("tdlens", "init", "../mine")
        project = Project(tmp_path / "mine")
    project.env["PYTHONPATH"] = clone.env["PYTHONPATH"]
    monkeypatch.chdir(project.root)
    _linear(small := Small(capsys))
    everything = {"experts": 1, "rollouts": 1, "one": 1}
    assert computed(project.repro("runs")) == everything
    np.savez_compressed("Pole.npz", weights=np.eye(2, 4))
    assert project.repro("runs") == {}
    _linear(small, scale=2)
    assert computed(project.repro("runs")) == everything
