"""The GPU that tests use: a real one where there is one, and else the stand-in."""

import os
from contextlib import ExitStack, contextmanager
from typing import NamedTuple
from unittest.mock import Mock, patch

import torch

from stand_in import stand_in
from stand_in.graphs import Graph
from tdlens.fanout.environment import WORKER_ENVIRONMENT
from tdlens.fanout.worker import claim_device

DEVICE = os.environ.get("TDLENS_TEST_DEVICE", "cuda")
"""`cpu` rehearses `make gpu-check`, and leaves a real GPU alone."""
REAL = DEVICE == "cuda" and torch.cuda.is_available()


class Gpu(NamedTuple):
    device: torch.device
    replay: Mock

    @property
    def replays(self):
        return self.replay.call_count


@contextmanager
def gpu(claimed=True):
    """`claimed` sets it up as a worker does. Whatever that changes is undone afterwards."""
    cudnn, cublas = torch.backends.cudnn, torch.backends.cuda.matmul
    workspace = {"CUBLAS_WORKSPACE_CONFIG": WORKER_ENVIRONMENT["CUBLAS_WORKSPACE_CONFIG"]}
    graph = torch.cuda.CUDAGraph if REAL else Graph
    counted = patch.object(graph, "replay", autospec=True, side_effect=graph.replay)
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, workspace))
        stack.callback(torch.use_deterministic_algorithms, False)
        stack.callback(torch.set_flush_denormal, False)
        for library in (cudnn, cublas):
            stack.callback(setattr, library, "allow_tf32", library.allow_tf32)
        if not REAL:
            stack.enter_context(stand_in())
        device = claim_device("cuda") if claimed else torch.device("cuda", 0)
        yield Gpu(device, stack.enter_context(counted))
