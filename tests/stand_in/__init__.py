"""A stand-in for CUDA: inside `with stand_in()`, unmodified code runs as "cuda" on the CPU.

docs/gpu.md says what it shows and what it does not. `tests/test_stand_in.py` seeds it with faults.
"""

import importlib
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest.mock import patch

import torch

from stand_in.calls import GPU, Calls
from stand_in.graphs import Graph
from stand_in.kernels import Kernels

__all__ = ["GPU", "stand_in"]
_MEMORY = 2**36


@contextmanager
def _capture(kernels, graph, **options):
    kernels.wait("another capture")
    kernels.capturing = graph
    try:
        yield
    finally:
        kernels.capturing = None
        graph.end_capture()


def _torch_cuda(kernels):
    generator = kernels.generator
    return {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: 0,
        "set_device": lambda device: None,
        "get_device_name": lambda device=None: "stand-in",
        "mem_get_info": lambda device=None: (_MEMORY, _MEMORY),
        "default_generators": (generator,),
        "manual_seed": generator.manual_seed,
        "manual_seed_all": generator.manual_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "set_rng_state": lambda state, device=None: generator.set_state(state),
        "synchronize": lambda device=None: kernels.wait(),
        "Stream": object,
        "stream": nullcontext,
        "CUDAGraph": partial(Graph, kernels.launch),
        "graph": partial(_capture, kernels),
        "is_current_stream_capturing": lambda: kernels.capturing is not None,
    }


@contextmanager
def stand_in():
    """Gives the `Kernels`, which keep count. Afterwards torch is as it was."""
    # The compiler keeps parts of `torch.cuda` when it is imported, and must keep the real ones.
    importlib.import_module("torch._dynamo")
    with (
        Kernels() as kernels,
        Calls(kernels),
        patch.multiple(torch.cuda, **_torch_cuda(kernels)),
        patch.object(torch.backends.cudnn, "is_acceptable", lambda tensor: False),
    ):
        yield kernels
