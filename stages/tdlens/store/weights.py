"""Network weights as safetensors."""

import hashlib
from pathlib import Path

from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch import nn

from tdlens.store.records import check_version

FORMAT_VERSION = 1


def save_weights(network: nn.Module, path: Path) -> str:
    """Write the weights; returns a digest of the arrays."""
    tensors = {
        name: value.cpu().contiguous().clone() for name, value in network.state_dict().items()
    }
    # One key only: several come out in random order.
    save_file(tensors, path, metadata={"format_version": str(FORMAT_VERSION)})
    path.chmod(0o644)
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


def load_weights(network: nn.Module, path: Path) -> None:
    with safe_open(path, "pt") as file:
        check_version(path, int((file.metadata() or {}).get("format_version", 0)), FORMAT_VERSION)
    network.load_state_dict(load_file(path))
