"""Holding transitions out of training."""

import hashlib

import numpy as np

from tdlens.learning.replay import Replay
from tdlens.runs.settings import Online


class Withholding:
    """Decides for each new transition whether it may be trained on.

    By `ram` or `state`, a state is withheld always or never; by `random`, each visit is drawn
    afresh.
    """

    saved = ("withheld",)

    def __init__(self, settings: Online, seed: int, capacity: int) -> None:
        self.settings, self.salt = settings, seed.to_bytes(8)
        self.withheld = np.zeros(capacity, bool)

    def identity(self, replay: Replay, row: int) -> np.ndarray:
        """What tells one state from another: its RAM, or else all that the network reads."""
        if self.settings.withhold_by == "ram" and replay.has("ram"):
            return replay.ram[row]
        return replay.inputs(np.array([row])).cpu().numpy()

    def decide(self, row: int, state: np.ndarray, step: int) -> bool:
        mark = step.to_bytes(8) if self.settings.withhold_by == "random" else state.tobytes()
        draw = int.from_bytes(hashlib.sha256(self.salt + mark).digest()[:8]) / 2**64
        self.withheld[row] = draw < self.settings.withhold
        return bool(self.withheld[row])
