"""The GPU path against the CPU's, and against itself."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from project import counts
from support import ALL_PROBES, NO_PROBES, dataset, differing, fitting, traces, trained, weights
from tdlens.fanout.environment import WORKER_ENVIRONMENT
from tdlens.fanout.worker import claim_device

on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", WORKER_ENVIRONMENT["CUBLAS_WORKSPACE_CONFIG"])
    yield claim_device("cuda")
    torch.use_deterministic_algorithms(False)


@on_gpu
@pytest.mark.parametrize("network", ["small", "paper"])
@pytest.mark.parametrize("objective", ["q_learning", "td_lambda", "random_labels"])
def test_a_captured_run_follows_the_cpu(cuda, network, objective):
    settings = ALL_PROBES | {"network": network, "objective": objective, "optimizer": "momentum"}
    runs = [trained(dataset(network=network, device=d), 17, **settings) for d in ("cpu", cuda)]
    assert_close(*(weights(run.learner.network) for run in runs), rtol=0, atol=1e-5)
    host, device = (traces(run)["gain"]["gain"].to_numpy() for run in runs)
    assert device == pytest.approx(host, abs=0.02 * np.abs(host).max())


@on_gpu
def test_probes_leave_gpu_training_bit_identical(cuda):
    runs = (trained(dataset(device=cuda), 17, reset_period=8, **p) for p in (NO_PROBES, ALL_PROBES))
    assert torch.equal(*(weights(run.learner.network) for run in runs))


@on_gpu
def test_the_pipeline_repeats_on_a_gpu(project, tmp_path):
    project.study({}, {"source": "online"})
    with project.params() as params:
        params["execution"]["device"] = "cuda"
        params["expert"]["seed"] = 1
    other = project.copy(tmp_path / "other")
    assert counts(project.run("dvc", "repro", "runs"))["mine"] == (2, 0)
    other.repro("runs")
    assert differing(project.files(), other.files()) == []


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
