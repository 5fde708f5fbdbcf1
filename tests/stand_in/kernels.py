"""Below autograd: each kernel is placed on the host or the device, checked, and run or recorded."""

from contextlib import contextmanager

import torch
from torch import Tag
from torch.utils._python_dispatch import TorchDispatchMode

from stand_in import rules
from stand_in.memory import on_device, put_on_device, tensors_in

_COPIES = ("copy_", "_to_copy")


def _written(op, args, kwargs):
    if not op._schema.is_mutable:
        return []
    declared = op._schema.arguments
    values = {a.name: value for a, value in zip(declared, args, strict=False)} | kwargs
    return tensors_in([values.get(a.name) for a in declared if a.is_write])


class Kernels(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.generator = torch.Generator()
        """The device's own."""
        self.capturing = None
        """The graph that is being recorded."""
        self.largest_download = 0
        """In bytes."""
        self._asked, self._beside = None, False

    @contextmanager
    def placing(self, asked, beside):
        """For one call from Python: whether it `asked` for the device or the host, if either, and
        whether its tensors are on the device, `beside` which torch makes its temporaries."""
        outer = self._asked, self._beside
        self._asked, self._beside = asked, beside
        try:
            yield
        finally:
            self._asked, self._beside = outer

    def wait(self, what="synchronize"):
        if self.capturing:
            raise RuntimeError(f"CUDA error: not permitted when stream is capturing ({what})")

    def launch(self, op, args, kwargs):
        """Run a kernel on the device, whose random numbers are not the host's."""
        if Tag.nondeterministic_seeded not in op.tags:
            return op(*args, **kwargs)
        hosts = torch.get_rng_state()
        torch.set_rng_state(self.generator.get_state())
        try:
            return op(*args, **kwargs)
        finally:
            self.generator.set_state(torch.get_rng_state())
            torch.set_rng_state(hosts)

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            if op.is_view or Tag.inplace_view in op.tags or op._opname == "_unsafe_view":
                return op(*args, **(kwargs or {}))
            return self._dispatch(op, args, kwargs or {})

    def _dispatch(self, op, args, kwargs):
        given = tensors_in(args, kwargs)
        if op._opname == "copy_":
            device = on_device(args[0])
        elif self._asked is not None:
            device = self._asked
        else:
            device = any(map(on_device, given)) if given else self._beside
        if op._opname in _COPIES and on_device(given[-1]) != device:
            self.wait("a copy between the host and the device")
            if not device:
                self.largest_download = max(self.largest_download, given[-1].nbytes)
            result = op(*args, **kwargs)
        elif device:
            result = self._on_device(op, args, kwargs, given)
        else:
            result = op(*args, **kwargs)
        if device:
            for tensor in tensors_in(result):
                put_on_device(tensor)
        return result

    def _on_device(self, op, args, kwargs, given):
        written = _written(op, args, kwargs)
        # `zeros_like(x, device=…)` reads only the shape of x.
        rules.check(op, args, kwargs, [] if self._asked and not written else given, written)
        if not self.capturing:
            return self.launch(op, args, kwargs)
        if rules.waits(op, args):
            self.wait(op)
        return self.capturing.record(op, args, kwargs, written)
