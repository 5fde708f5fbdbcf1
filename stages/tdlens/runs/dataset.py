"""D* in memory. Workers on one machine map the same copy of its frames."""

from pathlib import Path

import numpy as np
import torch
from filelock import FileLock

from tdlens.learning.fast.cuts import Cut, Flat, cut_for
from tdlens.learning.frames import Frames
from tdlens.learning.settings import Learning
from tdlens.learning.transitions import Transitions
from tdlens.store.records import fingerprint
from tdlens.store.rollouts import read_frames, read_rollout

_KEPT = 4
"""Unpacked datasets left on disk for the next worker. One that is still mapped lives on."""


def load_dataset(path: Path, settings: Learning, shared: Path, device: torch.device) -> Transitions:
    rollout = read_rollout(path)
    cut = cut_for(settings.network, rollout.frame)
    store = torch.from_numpy(_mapped(path, len(rollout.ram), cut, shared))
    return Transitions.from_rollout(rollout, Frames(store.to(device)), cut.history, settings)


def _mapped(path: Path, rows: int, cut: Cut | Flat, shared: Path) -> np.ndarray:
    shared.mkdir(parents=True, exist_ok=True)
    status = path.stat()
    name = fingerprint([str(path.resolve()), status.st_size, status.st_mtime_ns, repr(cut)])
    unpacked = shared / f"{name}.frames"
    with FileLock(shared / "lock"):
        if not unpacked.exists():
            for old in sorted(shared.glob("*.frames"), key=lambda p: p.stat().st_mtime)[:-_KEPT]:
                old.unlink()
            partial = shared / "partial"
            with partial.open("wb") as file:
                for frames in read_frames(path):
                    file.write(cut(frames).tobytes())
                file.write(np.zeros(cut.shape, cut.dtype).tobytes())
            partial.replace(unpacked)
        return np.memmap(unpacked, cut.dtype, "c", shape=(rows + 1, *cut.shape))
