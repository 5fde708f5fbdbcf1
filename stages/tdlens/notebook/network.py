"""A finished run's network, for a notebook."""

import contextlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from tdlens import plugins
from tdlens.envs.generators import Generators, import_plugins
from tdlens.errors import UserError
from tdlens.learning.fast.cuts import cut_for, state_input
from tdlens.learning.learner import network_for
from tdlens.learning.settings import Learning
from tdlens.params import load_params
from tdlens.report.loading.staleness import Expected
from tdlens.settings import suggest
from tdlens.store import layout
from tdlens.store.records import Record
from tdlens.store.weights import load_weights


class Trained(nn.Module):
    """Reads D*'s states: bytes [n, 4, 84, 84], oldest frame first; grids; or vectors."""

    def __init__(self, record: Record) -> None:
        super().__init__()
        settings, state = Learning.pick(record.settings), tuple(record.results["state"])
        grid = tuple(record.results.get("grid", ()))
        self._shape = (state[0], 84, 84) if len(state) > 1 else grid or state
        self._cut = cut_for(settings.network, grid or self._shape[-2:])
        # A plug-in may keep what it draws outside its weights.
        with plugins.afresh(), Generators(record.settings["seed"], "network"):
            if plugins.is_plugin(settings.network):
                import_plugins(record.settings)
            self.network = network_for(settings, state, record.results["outputs"], grid)

    def forward(self, states: np.ndarray | Tensor) -> Tensor:
        """The outputs [n, outputs]: Q-values, under most objectives."""
        return self.network(self._inputs(states))

    def features(self, states: np.ndarray | Tensor) -> Tensor:
        """The last hidden layer's activations [n, units]."""
        return self.network.features(self._inputs(states))

    def _inputs(self, states: np.ndarray | Tensor) -> Tensor:
        stacks = states.cpu().numpy() if isinstance(states, Tensor) else np.asarray(states)
        pictures = self._cut.history > 1
        if stacks.shape[1:] != self._shape or (pictures and stacks.dtype != np.uint8):
            kind = "uint8 states" if pictures else "states"
            raise UserError(
                f"This network reads {kind} {['n', *self._shape]}, not "
                f"{stacks.dtype} {list(stacks.shape)}.".replace("'", "")
            )
        device = next(self.parameters()).device
        return torch.cat(
            [state_input(self._cut, s if pictures else s[None], device) for s in stacks]
        )


def load_network(
    study: str, run: str, *, size: str | None = None, project: str | Path = "."
) -> Trained:
    """The final weights of a run, named as in the `run` column of `load_traces`."""
    with contextlib.chdir(project):
        params = load_params(size=size, study=[study])
        store = layout.runs(size := size or params.size, study)
        if store.jobs() and run not in store.jobs():
            raise UserError(f"`{study}` has no run `{run}`. {suggest(run, store.jobs())}")
        record = Record.read(store.path(run, layout.RECORD))
        if layout.WEIGHTS not in record.files:
            raise UserError(f"`{run}` trained no network.")
        Expected(params, size, [study]).require({(store, run): record}, raw=True)
        trained = Trained(record)
        load_weights(
            trained.network, record.verified(layout.WEIGHTS, store.path(run, layout.WEIGHTS))
        )
    return trained.eval()
