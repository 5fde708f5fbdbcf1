"""The GPU path against the CPU's, and against itself. `make gpu-check` runs these without DVC."""

import os
import shutil
import sys

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from project import Project, counts, read_params
from support import ALL_PROBES, NO_PROBES, dataset, differing, fitting, traces, trained, weights
from tdlens.fanout.environment import WORKER_ENVIRONMENT
from tdlens.fanout.worker import claim_device

DEVICE = os.environ.get("TDLENS_TEST_DEVICE", "cuda")
"""`cpu` rehearses the tests."""
on_gpu = pytest.mark.skipif(
    DEVICE == "cuda" and not torch.cuda.is_available(), reason="there is no GPU"
)


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", WORKER_ENVIRONMENT["CUBLAS_WORKSPACE_CONFIG"])
    yield claim_device(DEVICE)
    torch.use_deterministic_algorithms(False)


@on_gpu
@pytest.mark.parametrize("network", ["small", "paper"])
@pytest.mark.parametrize("objective", ["q_learning", "td_lambda", "random_labels"])
def test_a_captured_run_follows_the_cpu(cuda, network, objective):
    settings = ALL_PROBES | {"network": network, "objective": objective, "optimizer": "momentum"}
    runs = [trained(dataset(network=network, device=d), 17, **settings) for d in ("cpu", cuda)]
    assert_close(*(weights(run.learner.network) for run in runs), rtol=0, atol=1e-5)
    host, device = (traces(run)["gain"]["gain"].to_numpy() for run in runs)
    assert device == pytest.approx(host, abs=0.02 * float(np.abs(host).max()))


@on_gpu
def test_probes_leave_gpu_training_bit_identical(cuda):
    runs = (trained(dataset(device=cuda), 17, reset_period=8, **p) for p in (NO_PROBES, ALL_PROBES))
    assert torch.equal(*(weights(run.learner.network) for run in runs))


def _without_dvc(root, device):
    project = Project.create(root, git=False)
    shutil.rmtree(root / ".dvc")
    (root / "stages/dvc.py").write_text("raise ImportError('DVC is not installed')")
    with project.params() as params:
        params["execution"]["device"] = device
    return project


def _stages(project, report=False):
    studies = [
        ("runs", "tiny", name) for name in read_params(project.root / "params.yaml")["studies"]
    ]
    stages = [("check",), ("experts", "tiny"), ("rollouts", "tiny"), *studies]
    start = sys.executable, "-c", "from tdlens.cli import main; main()"
    return "".join(project.run(*start, *stage) for stage in stages + [("report", "tiny")] * report)


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param(DEVICE, marks=on_gpu, id="gpu")])
def test_the_stages_repeat_without_dvc(device, tmp_path):
    project = _without_dvc(tmp_path / "project", device)
    project.study({"gain_samples": 4, "gain_stride": 2, "delta_states": 0.5}, {"source": "online"})
    with project.params() as params:
        params["sizes"]["tiny"]["seeds"] = [0]
        params["sizes"]["tiny"]["expert"]["emulators"] = 2
        params["sizes"]["tiny"]["rollouts"]["emulators"] = 2
    other = project.copy(tmp_path / "other")
    assert counts(_stages(project))["mine"] == counts(_stages(other))["mine"] == (2, 0)
    assert differing(project.files(), other.files()) == []


@on_gpu
@pytest.mark.slow
def test_every_study_runs_and_is_drawn(tmp_path):
    project = _without_dvc(tmp_path / "project", DEVICE)
    with project.params() as params:
        params["sizes"]["tiny"]["seeds"] = [0]
    assert all(computed for computed, _ in counts(_stages(project, report=True)).values())
    assert (project.root / "reports/tiny/index.html").exists()


@pytest.mark.parametrize("objective", ["q_learning", "reg", "random_labels"])
def test_an_update_and_its_delta_read_nothing_back(objective):
    """A CUDA graph cannot hold a read of a tensor's value, and each would stall the GPU."""
    loop = fitting(dataset(), 1000, objective=objective, **NO_PROBES | {"delta": True, "phases": 1})
    batches = loop.training.learner.batches(loop.draw(4))
    with torch.profiler.profile() as profile:
        for batch in batches:
            loop.training.step(batch)
    # The CPU's fused Adam reads its step count; the GPU's does not.
    reads = [e for e in profile.events() if e.name in ("aten::item", "aten::nonzero")]
    assert {event.cpu_parent and event.cpu_parent.name for event in reads} <= {"aten::_fused_adam_"}
    assert loop.training.learner.updates == 4


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a GPU")
def test_asking_for_a_missing_gpu_is_one_message(project):
    project.study({})
    project.replace("params.yaml", "device: cpu", "device: cuda")
    output = project.runs(fails=True)
    assert "PyTorch sees no GPU" in output
    assert "Traceback" not in output
