"""What learners and probes ask of a network, and how any torch model gives it."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.learning.protocols import Inputs

_CHUNK = {"cpu": 64, "cuda": 1024}
"""States in one forward pass outside training; on a CPU, few enough to stay in its cache."""


class Hidden(NamedTuple):
    """What rank and the dormant share are measured on."""

    features: Tensor
    layers: list[Tensor]
    """Each hidden layer's activations, with its units last. Empty if they are not known."""
    last: int = 1
    """How many of them, at the end, lie side by side as the last hidden layer."""


class Network(nn.Module):
    def trace(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The outputs, and each hidden layer's with its units last. The last are the features Φ."""
        return self(x), [x.flatten(1)]

    def features(self, x: Tensor) -> Tensor:
        return self.trace(x)[1][-1]

    def activations(self, x: Tensor) -> Hidden:
        layers = self.trace(x)[1]
        return Hidden(layers[-1], layers)

    def hidden_weight(self) -> Tensor | None:
        """The matrix of the layer that gives the features, if there is one."""
        return None

    def draw(self, seed: int) -> None:
        """Take on fresh initial weights."""


def precise_device(device: torch.device) -> torch.device:
    """Where sums in float64 are kept. Apple's GPUs have no such type."""
    return torch.device("cpu") if device.type == "mps" else device


def precise(tensor: Tensor) -> Tensor:
    return tensor.to(precise_device(tensor.device)).double()


def input_chunks(source: Inputs, index: np.ndarray) -> Iterator[Tensor]:
    """The inputs of many states, a few at a time; `source.chunk`, if it has that."""
    size = getattr(source, "chunk", 0) or _CHUNK.get(source.device.type, _CHUNK["cuda"])
    chunks = max(1, round(len(index) / size))
    return map(source.inputs, np.array_split(index, chunks))


@torch.no_grad()
def evaluate(function: Callable[[Tensor], Tensor], source: Inputs, index: np.ndarray) -> Tensor:
    """A network, or one of its methods, on any positive number of states."""
    # Kept chunks would lie between freed activations, and keep the heap from being used again.
    outputs, start = None, 0
    for chunk in map(function, input_chunks(source, index)):
        if outputs is None:
            outputs = chunk.new_empty((len(index), *chunk.shape[1:]))
        outputs[start : start + len(chunk)] = chunk
        start += len(chunk)
    assert outputs is not None
    return outputs


class AnyNetwork(Network):
    """The features are the output of the submodule named `features`, or else the input of the
    last `nn.Linear` that runs. Units are those of the features and of activation modules."""

    def __init__(self, model: nn.Module, features: str | None = None) -> None:
        super().__init__()
        self.model, self._features = model, features
        self._hidden: str | None = None

    def forward(self, x: Tensor) -> Tensor:
        return self.model(x)

    def trace(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        names = {layer: name for name, layer in self.model.named_modules()}
        units: list[Tensor] = []
        linear: list[str] = []
        found: list[tuple[Tensor, list[Tensor], list[str]]] = []

        def watch(layer: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
            if isinstance(layer, nn.Linear):
                if self._features is None:
                    found.append((inputs[0], units[:], linear[:]))
                linear.append(names[layer])
            elif type(layer).__module__ == nn.ReLU.__module__ and isinstance(output, Tensor):
                units.append(output)
            if names[layer] == self._features:
                found.append((output, units[:], linear[:]))

        hooks = [layer.register_forward_hook(watch) for layer in names]
        try:
            outputs = self(x)
        finally:
            for hook in hooks:
                hook.remove()
        if not found:
            raise UserError(
                "The network has no features to measure: they are the input of its last "
                "`nn.Linear`, and it ran none."
            )
        features, below, earlier = found[-1]
        self._hidden = earlier[-1] if earlier else None
        # A convolution's units are its channels.
        layers = [
            layer.movedim(1, -1) if layer.dim() == 4 else layer
            for layer in below
            if layer.data_ptr() != features.data_ptr()
        ]
        return outputs, [*layers, features.flatten(1)]

    def draw(self, seed: int) -> None:
        """By each layer's own `reset_parameters`."""
        torch.manual_seed(seed)
        for layer in self.model.modules():
            getattr(layer, "reset_parameters", lambda: None)()

    def hidden_weight(self) -> Tensor | None:
        """Known once `trace` has run."""
        return None if self._hidden is None else self.model.get_parameter(f"{self._hidden}.weight")


class OwnNetwork(AnyNetwork):
    """A plug-in. It is built from (`shape`, `outputs`), and reads pixels scaled to 0…1."""

    def __init__(self, path: str, shape: tuple[int, ...], outputs: int) -> None:
        self._make: Callable[..., Any] = plugins.load(path)
        self._shape, self._outputs = shape, outputs
        model = self._make(shape, outputs)
        if not isinstance(model, nn.Module):
            raise UserError(
                f"`{path}` must give a `torch.nn.Module`, not a {type(model).__name__}."
            )
        super().__init__(model)
        with torch.no_grad():
            answer = self.eval()(torch.zeros(2, *shape))
        if not isinstance(answer, Tensor) or answer.shape != (2, outputs):
            gave = list(answer.shape) if isinstance(answer, Tensor) else type(answer).__name__
            raise UserError(
                f"`{path}` must map states {[2, *shape]} to outputs {[2, outputs]}, "
                f"but gave {gave}."
            )

    def forward(self, x: Tensor) -> Tensor:
        x = x.view(len(x), *self._shape)
        return self.model(x / 255 if len(self._shape) > 1 else x)

    def draw(self, seed: int) -> None:
        """The seed also starts the stream of any dropout."""
        torch.manual_seed(seed)
        fresh = self._make(self._shape, self._outputs).eval()
        with torch.no_grad():
            fresh(torch.zeros(2, *self._shape))  # Lazy layers draw their weights now.
        self.model.load_state_dict(fresh.state_dict())
