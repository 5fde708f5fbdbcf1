"""`single` at a rate where float32 would round the trial step away."""

import pytest
import torch

from support import NO_PROBES, fitting, traces, vectors
from tdlens.learning.models import evaluate


@pytest.mark.parametrize(("lr", "error"), [(1e-4, 1e-3), (1e-7, 1.0)])
def test_single_under_sgd_is_the_first_order_gain(lr, error):
    """One step moves Q by lr/B · 2e · |∇Q|², which gains 2e times that."""
    data, probes = vectors(), {"gain_period": 1, "window": 1, "single_after": 0}
    settings = {"objective": "reg", "optimizer": "sgd", "lr": lr, "batch_size": 32}
    loop = fitting(data, 1, **settings, **NO_PROBES | probes)
    network = loop.training.learner.network
    data.expert_q[:] = evaluate(network, data.frames, data.stacks).numpy() + error
    (rows,), squares = loop.draw(1), []
    for row in rows:
        value = network(data.inputs(row[None]))[0, data.action[row]]
        pulls = torch.autograd.grad(value, [*network.parameters()])
        squares.append(sum(pull.square().sum() for pull in pulls))
    loop.training.step(*loop.training.learner.batches(rows[None]))
    gain = traces(loop.training)["gain"].filter(estimator="single", scored_by="own", offset=0)
    wanted = lr / 32 * 4 * error**2 * torch.stack(squares).mean().item()
    assert gain["gain"].item() / wanted == pytest.approx(1, abs=0.01)
