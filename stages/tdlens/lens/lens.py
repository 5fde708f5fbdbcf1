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
from tdlens.learning.protocols import Batch, Update
from tdlens.learning.settings import Learning
from tdlens.lens.episodes import Array, Episodes, LoopData, on_host
from tdlens.lens.model import LoopModel, LoopScoring, Loss, Targets, Values, unseen
from tdlens.probes.base import Probe
from tdlens.probes.registry import Probes, choose
from tdlens.probes.settings import Probing
from tdlens.settings import Count, Probability, Settings, Whole, explained, suggest
from tdlens.store.layout import RECORD
from tdlens.store.records import Record, checksum, fingerprint
from tdlens.store.traces import write_traces
from tdlens.store.versions import library_versions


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
        probe: your own subclass of `tdlens.Probe`, or a list of them.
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
        probe: Callable[..., Probe] | Sequence[Callable[..., Probe]] | str = (),
        **probes: float | bool,
    ) -> None:
        self._folder = Path(folder).absolute()
        if any(self._folder.glob("*")):
            raise UserError(f"{folder} is not empty. Choose another folder, or delete it.")
        if features is not None and features not in (names := dict(model.named_modules())):
            raise UserError(f"The model has no submodule `{features}`. {suggest(features, names)}")
        own: list[Any] = [] if isinstance(probe, str) else [probe] if callable(probe) else [*probe]
        kinds = [getattr(make, "func", make) for make in own]
        if not all(isinstance(kind, type) and issubclass(kind, Probe) for kind in kinds):
            raise UserError("`probe` must be a subclass of `tdlens.Probe`, or a list of them.")
        held = {weight for group in optimizer.param_groups for weight in group["params"]}
        if held.isdisjoint(model.parameters()):
            raise UserError("The optimiser holds none of the model's weights.")
        with explained("Lens"):
            named = {"updates": updates, "gamma": gamma, "seed": seed, "label": label, "game": game}
            self._run = run = _Run.model_validate(_plain(named))
            often = {"gain_period": min(500, max(1, run.updates // 50)), "snapshot_update": 0}
            often |= {"feature_probes": 20, "phases": 20}
            chosen = _plain(probes) | {"probe": probe if isinstance(probe, str) else ""}
            self._probing = probing = Probing.model_validate(often | chosen)
        self._names = " + ".join(f"{kind.__module__}:{kind.__name__}" for kind in kinds)

        self._optimizer, self._contents = optimizer, b""
        weight, settings = next(model.parameters()), Learning.pick({"gamma": run.gamma})
        prepare = prepare or (lambda x: x.to(weight.dtype))
        self._data = data = LoopData(episodes, settings, prepare, weight.device)
        network, frozen = Values(model, features), Values(model if target is None else target)
        self._unseen = lambda: unseen(weight.device, network, frozen)
        with self._unseen(), torch.no_grad():
            outputs = network(data.inputs(np.array([0, 0]))).shape[1]
        scoring = LoopScoring(data, settings, run.seed, outputs, frozen, loss, targets)
        self._model = LoopModel(network, scoring, optimizer)
        with self._unseen():
            self._probes = Probes(choose(self._model, probing, run.updates, own))
        self._folder.mkdir(parents=True, exist_ok=True)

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
        model, data = self._model, self._data
        if (update := model.updates + 1) > self._run.updates:
            warnings.warn(
                f"Updates after the first {model.updates:,} are not probed.", stacklevel=3
            )
            yield
            return
        if written is None:
            self._require_unchanged(update)
        data.advance(data.slots if written is None else int(written))
        rows = self._rows(indices, environments)
        batch = Batch(rows, torch.as_tensor(rows, device=data.device))
        columns = torch.as_tensor(model.objective.columns(rows), device=data.device)
        with self._unseen():
            self._probes.before(update, batch)
            loss, before = self._loss(rows, columns), self._predictions(rows, columns)
        steps: list[None] = []
        with self._optimizer.register_step_pre_hook(lambda *_: steps.append(None)):
            yield
        if not steps:
            warnings.warn(
                "The optimiser made no step inside `lens.update`, so that update's gain is 0 and "
                "its Δ may be wrong. Put `optimizer.step()` inside the block.",
                stacklevel=3,
            )
        model.updates = update
        with self._unseen():
            self._probes.after(
                update, batch, Update(loss, before, self._predictions(rows, columns))
            )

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
    def _predictions(self, rows: np.ndarray, columns: Tensor) -> Tensor:
        if not (self._probing.delta or self._has_own):
            return torch.zeros(0)
        outputs = self._model.network(self._data.inputs(rows))
        return self._model.objective.predictions(outputs, columns).float()

    @torch.no_grad()
    def _loss(self, rows: np.ndarray, columns: Tensor) -> Tensor:
        """It costs two more passes, and only a user's probe may read it."""
        if not self._has_own:
            return torch.zeros(0)
        outputs, objective = self._model.network(self._data.inputs(rows)), self._model.objective
        targets = torch.as_tensor(objective.targets(rows)).to(outputs)
        return objective.loss(outputs, columns, targets).mean()

    @property
    def _has_own(self) -> bool:
        return bool(self._names or self._probing.probe)

    def traces(self) -> dict[str, pl.DataFrame]:
        """What has been measured so far: the same tables as a run of the pipeline has."""
        with self._unseen():
            return {name: table for name, table in self._probes.traces().items() if len(table)}

    def save(self) -> Path:
        """Write the traces so far, for `tdlens plot`; a later call replaces them."""
        settings = self._run.plain() | keyed(self._probing.plain(), Probing)
        settings["probe"], device = self._names or self._probing.probe, self._data.device
        weights = self._model.network.parameters()
        diverged = not all(weight.isfinite().all() for weight in weights)
        updates = self._model.updates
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
