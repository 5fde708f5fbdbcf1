"""A probe that does, in the middle of a Q-learning run, whatever the file `meddle` says."""

import os
import signal
import time
from pathlib import Path

import tdlens

ORDER = Path(os.environ.get("MEDDLE", "meddle"))


class Meddler(tdlens.Probe):
    def after(self, update, batch, result):
        if update != 25 or not self.objective.regression or not ORDER.exists():
            return
        order = ORDER.read_text()
        ORDER.with_name("meddling").write_text(str(os.getpid()))
        if order == "fail":
            raise RuntimeError("a slip")
        if order == "die":
            os.kill(os.getpid(), signal.SIGKILL)
        while ORDER.exists():
            time.sleep(0.05)
