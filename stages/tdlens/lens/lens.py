"""`Lens`: gain, Δ and rank of any torch model, measured around its own updates."""

import shutil
import tempfile
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from tdlens.errors import UserError
from tdlens.keys.version1 import keyed
from tdlens.learning.learner import Batch, Update
from tdlens.learning.settings import Learning
from tdlens.lens.adapters import Loss, OwnObjective, Targets, Values, Watched, unseen
from tdlens.lens.episodes import Array, Episodes, Live, on_host
from tdlens.probes.features import Features
from tdlens.probes.gain import Gain
from tdlens.probes.last_visit import LastVisit
from tdlens.probes.lasting import LastingGain
from tdlens.probes.probe import jittered
from tdlens.probes.settings import Probing
from tdlens.settings import Count, Probability, Settings, Whole, explained, suggest
from tdlens.store.layout import RECORD
from tdlens.store.records import Record, checksum, fingerprint
from tdlens.store.traces import write_traces
from tdlens.store.versions import library_versions

_PIPELINE_ONLY = (
    "distance_period",
    "distance_samples",
    "gradient_pairs",
    "gradient_centres",
    "probe",
)


class _Run(Settings):
    updates: Count
    gamma: Probability
    seed: Whole
    label: str
    game: str


class Lens:
    """Watches a model that maps states to action values [n, actions], or to state values [n].

    Args:
        updates: how many the loop will make. The probes are spread over them.
        folder: where `save` writes. It must be new or empty.
        target: the network that one-step targets bootstrap from; by default, `model`.
        targets: maps an array of indices to your own targets, if they are not
            r + γ max target(s′). With several environments it gets steps and environments.
        loss: maps predictions [n] and targets [n] to losses [n]; by default, the squared error.
        prepare: maps stored states to the model's input; by default, a cast to its dtype.
        features: the submodule whose output is Φ; by default, the last `nn.Linear`'s input.
        label, game, seed: `tdlens plot` draws a curve for each label, with an interval over seeds.
        **probes: keys of the `probes` section of `params.yaml`, and `gain_period`,
            `feature_probes` and `phases`. By default gain is probed about 50 times, or every 500
            updates if that is more often.
    """

    def __init__(
        self,
        model: nn.Module,
        optimizer: torch.optim.Optimizer,
        episodes: Episodes,
        *,
        updates: int,
        folder: str | Path,
        gamma: float = 0.99,
        target: nn.Module | None = None,
        targets: Targets | None = None,
        loss: Loss | None = None,
        prepare: Callable[[Tensor], Tensor] | None = None,
        features: str | None = None,
        label: str = "run",
        game: str = "data",
        seed: int = 0,
        **probes: float | bool,
    ) -> None:
        self._folder = Path(folder).absolute()
        if any(self._folder.glob("*")):
            raise UserError(f"{folder} is not empty. Choose another folder, or delete it.")
        if features is not None and features not in (names := dict(model.named_modules())):
            raise UserError(f"The model has no submodule `{features}`. {suggest(features, names)}")
        if unusable := [key for key in probes if key in _PIPELINE_ONLY]:
            raise UserError(f"`{unusable[0]}` works only in the pipeline.")
        held = {weight for group in optimizer.param_groups for weight in group["params"]}
        if held.isdisjoint(model.parameters()):
            raise UserError("The optimiser holds none of the model's weights.")
        with explained("Lens"):
            named = {"updates": updates, "gamma": gamma, "seed": seed, "label": label, "game": game}
            self._run = run = _Run.model_validate(_plain(named))
            often = {"gain_period": min(500, max(1, run.updates // 50)), "snapshot_update": 0}
            often |= {"feature_probes": 20, "phases": 20}
            self._probing = probing = Probing.model_validate(often | _plain(probes))
        self._folder.mkdir(parents=True, exist_ok=True)

        self._optimizer, self._contents = optimizer, b""
        weight = next(model.parameters())
        self._data = data = Live(episodes, prepare or (lambda x: x.to(weight.dtype)), weight.device)
        network, frozen = Values(model, features), Values(model if target is None else target)
        settings = Learning.pick({"gamma": run.gamma})
        objective = OwnObjective(data, settings, run.seed, frozen, loss, targets)
        self._learner = learner = Watched(network, objective, optimizer)
        self._unseen = lambda: unseen(weight.device, network, frozen)
        with self._unseen(), torch.no_grad():
            data.actions = network(data.frames.inputs(data.stacks[[0, 0]])).shape[1]
        period = probing.gain_period
        wanted = {Gain: period, LastingGain: period, LastVisit: probing.delta}
        wanted[Features] = probing.feature_probes
        self._probes = [probe(learner, probing, run.updates) for probe in wanted if wanted[probe]]
        self._scored = jittered(run.updates, period, run.seed, "gain") if period else {}

    @contextmanager
    def update(
        self,
        indices: Array | Sequence[int],
        environments: Array | Sequence[int] | None = None,
        *,
        written: int | None = None,
    ) -> Iterator[None]:
        """Put one update inside this: its forward pass, its backward pass and its step.

        `indices` are the minibatch's steps in the arrays. For a replay buffer, `written` counts the
        steps stored so far, of which step n lies at index n % capacity.
        """
        learner, data = self._learner, self._data
        if (update := learner.updates + 1) > self._run.updates:
            warnings.warn(
                f"Updates after the first {learner.updates:,} are not probed.", stacklevel=3
            )
            yield
            return
        if written is None:
            self._require_unchanged(update)
        data.advance(data.slots if written is None else int(written))
        rows = self._rows(indices, environments)
        with self._unseen():
            targets = np.zeros(0)
            if update in self._scored:
                data.survey()
                targets = learner.objective.targets(rows)
            arrays = (
                rows,
                data.stacks[rows],
                learner.objective.columns(rows),
                targets.astype("f4"),
            )
            batch = Batch(rows, *(torch.as_tensor(a, device=learner.device) for a in arrays))
            for probe in self._probes:
                probe.before(update, batch)
            before = self._predictions(batch)
        steps: list[None] = []
        with self._optimizer.register_step_pre_hook(lambda *_: steps.append(None)):
            yield
        if not steps:
            warnings.warn(
                "The optimiser made no step inside `lens.update`, so that update's gain is 0 and "
                "its Δ may be wrong. Put `optimizer.step()` inside the block.",
                stacklevel=3,
            )
        learner.updates = update
        with self._unseen():
            result = Update(before[:0], before, self._predictions(batch))
            for probe in self._probes:
                probe.after(update, batch, result)

    def _require_unchanged(self, update: int) -> None:
        """Without `written`, every row counts as filled. Looks at updates 1, 2, 4, 8, …"""
        if update.bit_count() > 1:
            return
        source = self._data.source
        contents = on_host(source.actions).tobytes() + on_host(source.rewards).tobytes()
        self._contents = self._contents or contents
        if contents != self._contents:
            raise UserError(
                "The arrays have changed since the first update. For a buffer that you go on "
                "filling, call `lens.update(indices, written=n)`, where n counts the steps stored."
            )

    def _rows(self, indices: Any, environments: Any) -> np.ndarray:
        data = self._data
        if environments is None and data.streams > 1:
            raise UserError("With several environments, give each index's environment too.")
        steps, streams = on_host(indices), on_host(0 if environments is None else environments)
        if steps.ndim != 1 or steps.dtype.kind not in "iu" or not 0 < len(steps) <= 4096:
            raise UserError("`indices` must be a row of 1 to 4,096 whole numbers.")
        for name, places, count in (
            ("indices", steps, min(data.written, data.slots)),
            ("environments", streams, data.streams),
        ):
            if places.min() < 0 or places.max() >= count:
                raise UserError(f"`{name}` must lie among those written, from 0 to {count - 1}.")
        return steps.astype(np.int64) * data.streams + streams

    @torch.no_grad()
    def _predictions(self, batch: Batch) -> Tensor:
        if not self._probing.delta:
            return batch.targets[:0]
        outputs = self._learner.network(self._data.frames.inputs(batch.stacks))
        return self._learner.objective.predictions(outputs, batch.columns).float()

    def traces(self) -> dict[str, pl.DataFrame]:
        """What has been measured so far: the same tables as a run of the pipeline has."""
        tables = (item for probe in self._probes for item in probe.traces().items())
        return {name: table for name, table in tables if not table.is_empty()}

    def save(self) -> Path:
        """Write the traces so far, for `tdlens plot`; a later call replaces them."""
        settings = self._run.plain() | keyed(self._probing.plain(), Probing)
        device = self._learner.device
        weights = self._learner.network.parameters()
        diverged = not all(weight.isfinite().all() for weight in weights)
        updates = self._learner.updates
        with tempfile.TemporaryDirectory(dir=self._folder) as draft:
            write_traces(Path(draft), self.traces())
            files = {path.name: checksum(path) for path in sorted(Path(draft).iterdir())}
            results = {"updates": updates, "diverged_at": updates if diverged else None}
            record = Record(
                fingerprint(files),
                settings,
                {},
                "",
                device.type,
                library_versions(),
                results,
                files,
            )
            record.write(Path(draft, RECORD))
            for name in [*files, RECORD]:
                shutil.move(Path(draft, name), self._folder / name)
        return self._folder


def _plain(values: dict[str, Any]) -> dict[str, Any]:
    """NumPy's numbers as Python's."""
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in values.items()}
