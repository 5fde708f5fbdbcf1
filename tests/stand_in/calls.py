"""Above autograd: what Python is told of a tensor's device, and how it asks for one."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode, redispatch_function
from torch.utils._python_dispatch import _disable_current_modes

from stand_in.memory import on_device, put_on_device, tensors_in

GPU = torch.device("cuda", 0)
_ANSWERS = {
    Tensor.device.__get__: GPU,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
}
"""Of a tensor on the device."""
_FROM_DATA = {torch.tensor, torch.as_tensor, torch.asarray}
_BACKWARD = {Tensor.backward, torch.autograd.backward, torch.autograd.grad}
_RECURRENT = {torch.gru, torch.lstm, torch.rnn_tanh, torch.rnn_relu}


def _is_gpu(device):
    """None for no device, and for `meta`."""
    return None if device is None else {"cuda": True, "cpu": False}.get(torch.device(device).type)


def _refuse_backward(gradient):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


class Calls(TorchFunctionMode):
    def __init__(self, kernels):
        super().__init__()
        self._kernels = kernels
        self._methods = {
            Tensor.to: self._to,
            Tensor.cpu: lambda tensor: self._moved(tensor, False),
            Tensor.cuda: lambda tensor, *_, **__: self._moved(tensor, True),
            Tensor.type_as: self._to,
            Tensor.tolist: lambda tensor: self._moved(tensor, False).tolist(),
            Tensor.numpy: self._numpy,
            Tensor.__array__: self._array,
            Tensor.pin_memory: self._pinned,
            Tensor.new_tensor: self._new_tensor,
            Tensor.__deepcopy__: self._deepcopy,
        }

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func in _ANSWERS:
            return _ANSWERS[func] if on_device(args[0]) else func(*args)
        if func in self._methods:
            return self._methods[func](*args, **kwargs)
        if func.__name__ == "__get__" or func is torch.device or func is torch._C._nn._parse_to:
            return func(*args, **kwargs)
        if (asked := _is_gpu(kwargs.get("device"))) is not None:
            kwargs = kwargs | {"device": "cpu"}
        if func in _FROM_DATA:
            return self._moved(func(*args, **kwargs), asked)
        beside = any(map(on_device, tensors_in(args, kwargs)))
        with self._kernels.placing(asked, beside):
            if func in _BACKWARD:
                with self:  # Hooks and hand-written gradients are Python too.
                    return redispatch_function(func, types, args, kwargs)
            result = func(*args, **kwargs)
        if func in _RECURRENT and beside and torch.backends.cudnn.enabled:
            training = [flag for flag in args if isinstance(flag, bool)][1]
            for output in tensors_in(result):
                if output.requires_grad and not training:
                    output.register_hook(_refuse_backward)
        return result

    def _moved(self, tensor, to_device):
        if to_device is None or on_device(tensor) == to_device:
            return tensor
        with self._kernels.placing(to_device, to_device):
            moved = tensor.to(copy=True)
        if moved.requires_grad:
            moved.register_hook(lambda gradient: self._moved_back(gradient, not to_device))
        return moved

    def _moved_back(self, gradient, to_device):
        with torch._C.DisableTorchFunction():
            return self._moved(gradient, to_device)

    def _to(self, tensor, *args, copy=False, **kwargs):
        if args and isinstance(other := args[0], Tensor):
            args = (GPU if on_device(other) else other.device, other.dtype, *args[1:])
        device, dtype, _, layout = torch._C._nn._parse_to(*args, **kwargs)
        moved = self._moved(tensor, _is_gpu(device))
        return moved.to(dtype=dtype, copy=copy, memory_format=layout or torch.preserve_format)

    def _numpy(self, tensor, force=False):
        if on_device(tensor) and not force:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self._moved(tensor, False).numpy(force=force)

    def _array(self, tensor, dtype=None):
        return self._numpy(tensor).__array__(dtype)

    def _pinned(self, tensor):
        if on_device(tensor):
            raise RuntimeError("cannot pin a tensor that is on the device")
        return tensor.clone()

    def _new_tensor(self, tensor, data, device=None, **kwargs):
        to_device = on_device(tensor) if device is None else _is_gpu(device)
        return self._moved(tensor.new_tensor(data, **kwargs), to_device)

    def _deepcopy(self, tensor, memo):
        with _disable_current_modes():
            twin = tensor.__deepcopy__(memo)
        if on_device(tensor):
            for part in tensors_in(twin, twin.grad):
                put_on_device(part)
        return twin
