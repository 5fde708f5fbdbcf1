"""A whole rollout job, from the emulator to the HDF5 file, by an untrained expert."""

import tempfile
import time
from pathlib import Path

import torch

from tdlens.bench.ours import ACTIONS, GAME, RAINBOW, Contestant
from tdlens.envs.settings import Game
from tdlens.expert.network import RainbowNetwork
from tdlens.expert.settings import Rainbow
from tdlens.rollouts import job
from tdlens.rollouts.settings import Recording, RolloutSettings
from tdlens.store.layout import RECORD, WEIGHTS
from tdlens.store.records import Record
from tdlens.store.weights import save_weights
from tdlens.store.workspace import Workspace

_STEPS = 10_000


def recording(network_name: str, emulators: int) -> Contestant:
    """Counts only the steps that are kept."""
    settings = Rainbow.pick(RAINBOW | {"network": network_name})
    network = RainbowNetwork(settings, ACTIONS, (84, 84))
    network.initialise(torch.Generator().manual_seed(0), settings.noise)
    values = RolloutSettings(Game(game=GAME), Recording(steps=_STEPS, emulators=emulators))

    def turn() -> float:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            save_weights(network, expert := folder / WEIGHTS)
            Record("", settings.plain(), {}, "", "cpu", {}, {}, {}).write(folder / RECORD)
            start = time.perf_counter()
            steps: int = job.run(values, Workspace(folder, folder, {"expert": expert}))["steps"]
            return steps / (time.perf_counter() - start)

    return turn
