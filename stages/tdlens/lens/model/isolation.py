"""Running a user's modules so that training cannot tell."""

import random
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn.modules.module import register_module_forward_pre_hook

Undo = list[Callable[[], object]]
_MODELESS = (nn.Linear, nn.Conv2d, nn.ReLU, nn.LeakyReLU, nn.Tanh, nn.Flatten, nn.Sequential)
"""These ignore their mode, and setting it costs as much as running a small one."""


def _quieten(layers: Iterable[nn.Module], undo: Undo, spared: Collection[nn.Module] = ()) -> None:
    """Evaluation mode, and no compiled code, which would run no hook and round differently."""
    for layer in layers:
        own = vars(layer)
        if own.get("_compiled_call_impl"):
            _put(own, "_compiled_call_impl", None, undo)
        if type(layer) in _MODELESS and "forward" not in own:
            continue
        if isinstance(layer, nn.RNNBase) and torch.backends.cudnn.enabled:
            # cuDNN has no backward pass for a recurrent layer in evaluation mode.
            undo.append(partial(setattr, torch.backends.cudnn, "enabled", True))
            torch.backends.cudnn.enabled = False
        if layer.training and layer not in spared:
            undo.append(partial(setattr, layer, "training", True))
            layer.training = False
        if "_orig_mod" in layer._modules:
            _put(own, "forward", layer._modules["_orig_mod"], undo)
        elif "forward" in own:
            if plain := getattr(own["forward"], "_torchdynamo_orig_callable", None):
                _put(own, "forward", plain, undo)
        elif not isinstance(layer, torch.jit.ScriptModule) and (
            plain := getattr(type(layer).forward, "_torchdynamo_orig_callable", None)
        ):
            _put(own, "forward", MethodType(plain, layer), undo)


def _put(own: dict[str, Any], name: str, value: object, undo: Undo) -> None:
    undo.append(
        partial(own.__setitem__, name, own[name]) if name in own else partial(own.pop, name)
    )
    own[name] = value


def _full_precision(undo: Undo) -> None:
    """TF32 keeps 10 bits of each factor, and a gain is a difference in the fourth digit."""
    cudnn: Any = torch.backends.cudnn
    try:
        products, convolutions = torch.get_float32_matmul_precision(), cudnn.allow_tf32
    except RuntimeError:  # torch refuses these names once the loop has used its newer ones.
        backends: Any = torch.backends
        for part in (backends.cuda.matmul, backends.mkldnn.matmul, cudnn.conv, cudnn.rnn):
            undo.append(partial(setattr, part, "fp32_precision", part.fp32_precision))
            part.fp32_precision = "ieee"
        return
    if products != "highest":
        undo.append(partial(torch.set_float32_matmul_precision, products))
        torch.set_float32_matmul_precision("highest")
    if convolutions:
        undo.append(partial(setattr, cudnn, "allow_tf32", True))
        cudnn.allow_tf32 = False


def products_rounded(device: torch.device, layers: Iterable[nn.Module]) -> bool:
    """Whether the loop's present settings may let these layers use TF32."""
    if any(isinstance(layer, nn.modules.conv._ConvNd | nn.RNNBase) for layer in layers):
        return device.type == "cuda"
    try:
        return device.type == "cuda" and torch.get_float32_matmul_precision() != "highest"
    except RuntimeError:  # As in `_full_precision`.
        return device.type == "cuda"


def torch_generators(device: torch.device) -> Callable[[], None]:
    """Returns what puts torch's global generators back as they are now."""
    state = torch.default_generator.get_state()
    backend = None if device.type == "cpu" else getattr(torch, device.type)
    its_state = backend.get_rng_state(device) if backend else None

    def put_back() -> None:
        torch.default_generator.set_state(state)
        if backend:
            backend.set_rng_state(its_state, device)

    return put_back


def draws_so_far(device: torch.device) -> tuple[object, ...]:
    """Something that changes with every draw from a global generator."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(getattr(torch, device.type).get_rng_state(device))
    _, keys, *place = np.random.get_state()  # noqa: NPY002
    of_torch = (state.numpy().tobytes() for state in states)
    return *of_torch, np.asarray(keys).tobytes(), place, random.getstate()


def reseed(device: torch.device, seed: int) -> None:
    """Only the generators that `Isolated` puts back."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.default_generators[device.index].manual_seed(seed)
    elif device.type != "cpu":
        getattr(torch, device.type).manual_seed(seed)


class Isolated:
    """Evaluates these layers in full precision, and leaves no trace in modes or torch's generators.

    It surrounds each update twice, so it does only what is needed.
    """

    def __init__(self, device: torch.device, layers: Iterable[nn.Module], grad: bool) -> None:
        self._device, self._layers, self._grad = device, layers, grad
        self._undo: Undo = []

    def __enter__(self) -> None:
        undo, device = self._undo, self._device
        undo.append(torch_generators(device))
        undo.append(partial(torch.set_grad_enabled, torch.is_grad_enabled()))
        torch.set_grad_enabled(self._grad)
        if torch.amp.is_autocast_available(device.type) and torch.is_autocast_enabled(device.type):
            undo.append(partial(torch.set_autocast_enabled, device.type, True))
            torch.set_autocast_enabled(device.type, False)
        _full_precision(undo)
        _quieten(self._layers, undo)

    def __exit__(self, *_: object) -> None:
        _take_back(self._undo)


def _take_back(undo: Undo) -> None:
    while undo:
        undo.pop()()


@contextmanager
def other_generators() -> Iterator[None]:
    """NumPy's and Python's global generators, which a user's functions may draw from."""
    with ExitStack() as stack:
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(random.setstate, random.getstate())
        yield


@contextmanager
def in_modes(modes: Mapping[nn.Module, bool]) -> Iterator[None]:
    undo: Undo = []
    try:
        for layer, training in modes.items():
            undo.append(partial(setattr, layer, "training", layer.training))
            layer.training = training
        yield
    finally:
        _take_back(undo)


@contextmanager
def any_module_quiet(spared: Collection[nn.Module] = ()) -> Iterator[None]:
    """For a user's function, which may run modules that the Lens was not given, like an actor."""
    undo: Undo = []
    with ExitStack() as stack:
        stack.callback(_take_back, undo)
        # From 2.6 on, torch would compile the function again for each new hook.
        if hasattr(torch.compiler, "set_stance"):
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        stack.enter_context(
            register_module_forward_pre_hook(lambda one, _: _quieten(one.modules(), undo, spared))
        )
        yield
