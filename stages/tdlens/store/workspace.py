"""What a running job is given: folders, a device, checkpoints and a progress report."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import torch

from tdlens.store.checkpoint import Upgrade, load_checkpoint, save_checkpoint

_PATIENCE = 15
"""Work at least this many times as long as the last checkpoint took to write."""


@dataclass
class Workspace:
    folder: Path
    """The job's own; it survives an interruption."""
    shared: Path
    """Scratch space that the workers of a project share."""
    inputs: dict[str, Path] = field(default_factory=dict)
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    checkpoint_seconds: float = 30.0
    report: Callable[[float], None] = lambda done: None

    def __post_init__(self) -> None:
        self.out = self.folder / "out"
        """Where the job leaves its results."""
        self.out.mkdir(parents=True, exist_ok=True)
        self._checkpoint = self.folder / "checkpoint.npz"
        self._due = time.monotonic() + self.checkpoint_seconds

    def resume(self, state: object, upgrade: Upgrade | None = None) -> bool:
        """Bring `state` to where an interrupted attempt left it, if there was one."""
        found = load_checkpoint(state, self._checkpoint, upgrade)
        if found:
            print("Resumed from a checkpoint.", flush=True)
        return found

    def tick(self, state: object, done: float) -> None:
        """Report the share of work done, at a point from which `state` could carry on."""
        self.report(done)
        if (start := time.monotonic()) >= self._due:
            save_checkpoint(state, self._checkpoint)
            now = time.monotonic()
            self._due = now + max(self.checkpoint_seconds, _PATIENCE * (now - start))
