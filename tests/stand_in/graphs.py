"""A CUDA graph: kernels and addresses, which are noted once and run at each replay."""

import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_map_only

from stand_in.memory import Address, on_device, storage_of, tensors_in


def _noted(tensor):
    """A number from the host is passed by value, so the graph keeps today's."""
    return Address.of(tensor) if on_device(tensor) else tensor.detach().clone()


def _is_address(value):
    return isinstance(value, Address)


class Graph:
    def __init__(self, launch):
        self._launch, self._nodes = launch, []
        self._pool = set()
        """The memory that was allocated during capture. The graph owns it."""

    def record(self, op, args, kwargs, written):
        """Note a kernel. It is run only for the shapes of its results, and changes nothing else."""
        arguments = tree_map_only(Tensor, _noted, (args, kwargs))
        if all(storage_of(tensor) in self._pool for tensor in written):
            result = op(*args, **kwargs)
        else:
            result = written[0] if op._schema.returns else None
        made = [] if written else tensors_in(result)
        self._pool.update(map(storage_of, made))
        self._nodes.append((op, arguments, [Address.of(tensor) for tensor in made]))
        return result

    def end_capture(self):
        """No kernel has run yet, so the results are rubbish: NaN, or −1."""
        with _disable_current_modes():
            for storage in self._pool:
                storage.fill_(255)

    def replay(self):
        with torch._C.DisableTorchFunction(), _disable_current_modes(), torch.no_grad():
            for op, arguments, made in self._nodes:
                args, kwargs = tree_map_only(Address, Address.tensor, arguments, _is_address)
                results = tensors_in(self._launch(op, args, kwargs))
                for address, result in zip(made, results, strict=False):
                    address.tensor().copy_(result)
