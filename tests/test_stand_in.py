"""The stand-in for CUDA, seeded with faults. Each is harmless on a CPU, and it must catch each."""

import copy

import numpy as np
import pytest
import torch
from torch import nn

import devices
from stand_in import GPU, stand_in
from tdlens.expert.network import NoisyLinear, RainbowNetwork
from tdlens.learning import frames, learner, objectives
from tdlens.learning.fast import device as fast
from tdlens.learning.fast.optimizers import Adam
from tdlens.learning.target_network import TargetNetwork
from twin_jobs import CPU, assert_follows_the_cpu, varied


def _backward(layer, x):
    outputs = layer.to(x.device)(x.clone().requires_grad_())
    (outputs[0] if isinstance(outputs, tuple) else outputs).sum().backward()


def _fused_step(x):
    options = {"weight_decay": 0, "momentum": 0, "lr": 1, "dampening": 0, "nesterov": False}
    torch._fused_sgd_([x], [x.clone().T], [], **options, maximize=False, is_first_step=False)


REFUSED = {
    "an operand on the host": (lambda x: x + torch.ones(3), "same device"),
    "a result on the host": (lambda x: torch.zeros(()).add_(x.sum()), "same device"),
    "a number joined": (lambda x: torch.stack([x.sum(), torch.tensor(1.0)]), "same device"),
    "a module left behind": (lambda x: nn.Linear(3, 1)(x), "same device"),
    "an index for the host": (lambda x: torch.ones(3)[x.argmax(dim=1)], "same device"),
    "a copy that stays": (lambda x: copy.deepcopy(x) @ torch.eye(3), "same device"),
    "numpy": (lambda x: x[0].numpy(), "to numpy"),
    "an array": (np.asarray, "to numpy"),
    "pinning": (lambda x: x.is_cuda and x.pin_memory(), "cannot pin"),
    "the host's generator": (lambda x: x.normal_(generator=torch.Generator()), "for generator"),
    "a product of integers": (lambda x: x.long() @ x.long(), "not implemented"),
    "a kernel of the CPU's": (torch.histogram, "'CUDA' backend"),
    "two layouts": (_fused_step, "one layout"),
    "an unrepeatable kernel": (lambda x: _backward(nn.AdaptiveAvgPool2d(2), x[None]), "determin"),
    "an evaluated RNN": (lambda x: _backward(nn.LSTM(3, 2).eval(), x), "training mode"),
}
WAITS = {
    "item": lambda x: x.sum().item(),
    "a branch": lambda x: bool(x.sum() > 0),
    "tolist": lambda x: x.tolist(),
    "a download": lambda x: x.cpu(),
    "an upload": lambda x: torch.ones(3).to(x.device),
    "a copy into it": lambda x: x.copy_(torch.ones(3, 3)),
    "a tensor from data": lambda x: torch.tensor([1.0], device=x.device),
    "new_tensor": lambda x: x.new_tensor([1.0]),
    "an index from the host": lambda x: x[[0, 2]],
    "a mask": lambda x: x[x > 0],
    "unique": torch.unique,
    "eigenvalues": torch.linalg.eigvalsh,
    "synchronize": lambda x: torch.cuda.synchronize(),
}


@pytest.fixture
def pretended(monkeypatch):
    """Also where there is a real GPU, on which a failed capture would spoil the later tests."""
    monkeypatch.setattr(devices, "REAL", False)


@pytest.mark.parametrize("name", REFUSED)
def test_it_refuses_what_only_a_cpu_allows(name, pretended):
    fault, words = REFUSED[name]
    with devices.gpu():
        fault(torch.eye(3))
        with pytest.raises((RuntimeError, TypeError), match=words):
            fault(torch.eye(3, device="cuda"))


@pytest.mark.parametrize("name", WAITS)
def test_it_refuses_to_wait_only_during_capture(name):
    with stand_in():
        WAITS[name](x := torch.eye(3, device="cuda"))
        with pytest.raises(RuntimeError, match="capturing"), torch.cuda.graph(_graph()):
            WAITS[name](x)


def _graph():
    return torch.cuda.CUDAGraph()


def test_capture_runs_nothing_and_each_replay_writes_the_same_memory():
    with stand_in():
        total, step, rate = torch.zeros(2, device=GPU), torch.ones(2, device=GPU), torch.tensor(3.0)
        with torch.cuda.graph(graph := _graph()):
            total += step * rate
            doubled = 2 * total
        assert total.tolist() == [0, 0]
        assert doubled.isnan().all()
        graph.replay()
        assert (total.tolist(), doubled.tolist()) == ([3, 3], [6, 6])
        step.fill_(10)
        rate.fill_(0)  # The graph has its value, and not its address.
        graph.replay()
        assert (total.tolist(), doubled.tolist()) == ([33, 33], [66, 66])
        del step
        with pytest.raises(RuntimeError, match="freed"):
            graph.replay()


def test_gradients_cross_back_to_where_they_came_from():
    with stand_in():
        here = torch.ones(2, requires_grad=True)
        there = torch.ones(2, device=GPU, requires_grad=True)
        (3 * here.to(GPU) * there).cpu().sum().backward()
        assert (here.grad.device, there.grad.device) == (CPU, GPU)
        assert here.grad.tolist() == there.grad.tolist() == [3, 3]


def test_the_device_draws_from_a_generator_of_its_own():
    with stand_in():
        torch.manual_seed(0)
        hosts, own = torch.get_rng_state(), torch.cuda.get_rng_state()
        first = torch.rand(3, device=GPU)
        assert torch.get_rng_state().equal(hosts)
        assert not torch.rand(3, device=GPU).equal(first)
        torch.cuda.set_rng_state(own)
        assert torch.rand(3, device=GPU).equal(first)


def test_afterwards_torch_is_as_it_was():
    before = dict(vars(torch.cuda))
    with stand_in():
        assert (x := torch.ones(1).cuda()).device == GPU
    assert dict(vars(torch.cuda)) == before
    assert x.device == CPU


def _after(monkeypatch, owner, name, then):
    """Makes `then(self)` a part of that method."""
    method = getattr(owner, name)

    def longer(self, *args, **kwargs):
        result = method(self, *args, **kwargs)
        then(self)
        return result

    monkeypatch.setattr(owner, name, longer)


def _upload_forgotten(monkeypatch):
    monkeypatch.setattr(frames, "upload", lambda array, device: torch.from_numpy(array))


def _download_forgotten(monkeypatch):
    monkeypatch.setattr(TargetNetwork, "values", lambda self, rows: self._compute(rows).numpy())


def _read_in_the_step(monkeypatch):
    _after(monkeypatch, Adam, "descend", lambda adam: float(adam.count))


def _upload_in_the_step(monkeypatch):
    slopes_of = learner.slopes_of

    def uploading(objective):
        slopes = slopes_of(objective)
        return lambda outputs, columns, ys: slopes(outputs, columns, ys * ys.new_tensor([1.0]))

    monkeypatch.setattr(learner, "slopes_of", uploading)


def _python_in_the_step(monkeypatch):
    _after(monkeypatch, Adam, "descend", lambda adam: setattr(adam, "lr", 0.8 * adam.lr))


def _moments_replaced(monkeypatch):
    def replace(adam):
        adam.means = tuple(mean.clone() for mean in adam.means)

    _after(monkeypatch, Adam, "reset", replace)


def _noise_replaced(monkeypatch):
    kept, draw = [], RainbowNetwork.draw_noise

    def into_new_memory(network, generator):
        for layer in network.modules():
            if isinstance(layer, NoisyLinear):
                kept.append(layer.noise)
                layer.noise = layer.noise.clone()
        draw(network, generator)

    monkeypatch.setattr(RainbowNetwork, "draw_noise", into_new_memory)


def _wrong_branch_for_gpus(monkeypatch):
    choose = fast.masked_choice
    monkeypatch.setattr(
        fast, "masked_choice", lambda outputs, columns: choose(outputs, 0 * columns)
    )


def _targets_on_the_host(monkeypatch):
    def on_the_host(objective, rows):
        return torch.tensor(objective.targets(rows), dtype=torch.float32)

    monkeypatch.setattr(objectives.QLearning, "training_targets", on_the_host)


def _results_not_copied(monkeypatch):
    call = fast._Graph.__call__

    def uncopied(graph, *arguments):
        results = call(graph, *arguments)
        return getattr(graph, "results", results)

    monkeypatch.setattr(fast._Graph, "__call__", uncopied)


MAZE = varied("gridworld", reset_period=6, gain_period=0)
SEEDED = [
    (_upload_forgotten, MAZE, "same device"),
    (_targets_on_the_host, MAZE, "same device"),
    (_download_forgotten, varied("gridworld"), "to numpy"),
    (_read_in_the_step, MAZE, "capturing"),
    (_upload_in_the_step, MAZE, "capturing"),
    (_moments_replaced, MAZE, "freed"),
    (_python_in_the_step, MAZE, "Not equal"),
    (_noise_replaced, varied("expert on vectors"), "Not equal"),
    (_results_not_copied, varied("gridworld", probe="plugins.devices:Hoarder"), "Not equal"),
    (_wrong_branch_for_gpus, MAZE, "Not equal"),
]


@pytest.mark.parametrize(("seed", "job", "words"), SEEDED, ids=[s[0].__name__[1:] for s in SEEDED])
def test_a_fault_in_the_product_fails_the_comparison(
    seed, job, words, pretended, plugged, monkeypatch
):
    seed(monkeypatch)
    with pytest.raises((RuntimeError, TypeError, AssertionError), match=words):
        assert_follows_the_cpu(job)
