"""Holding transitions out of training."""

import hashlib

import numpy as np

from tdlens.runs.settings import Online


class Withholding:
    """Decides for each new transition whether it may be trained on.

    By `ram`, a state is withheld always or never; by `random`, each visit is drawn afresh.
    """

    saved = ("withheld",)

    def __init__(self, settings: Online, seed: int, capacity: int) -> None:
        self.settings, self.salt = settings, seed.to_bytes(8)
        self.withheld = np.zeros(capacity, bool)

    def decide(self, row: int, ram: np.ndarray, step: int) -> bool:
        mark = ram.tobytes() if self.settings.withhold_by == "ram" else step.to_bytes(8)
        draw = int.from_bytes(hashlib.sha256(self.salt + mark).digest()[:8]) / 2**64
        self.withheld[row] = draw < self.settings.withhold
        return bool(self.withheld[row])
