"""`Lens`: the probes, around the updates of any torch model."""

import atexit
import inspect
import time
import weakref
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from torch import Tensor
from torch.optim import Optimizer

from tdlens.errors import UserError
from tdlens.lens import checks, optimizers, resuming, slots
from tdlens.lens.block import Block, ProbedBlock
from tdlens.lens.critics import Critic
from tdlens.lens.episodes import Array, on_host
from tdlens.lens.folder import Folder
from tdlens.lens.interrupts import uninterrupted
from tdlens.lens.panel import Own, Panel, own_probes
from tdlens.lens.scoring import Loss, OfStates, Targets
from tdlens.lens.settings import (
    FIRST_STRETCH,
    SHORT,
    next_end,
    probing_for,
    recorded,
    require_known,
    run_of,
)
from tdlens.lens.subject import Description, Subject
from tdlens.probes.delta import Delta
from tdlens.probes.interference import Interference

_SAVING_SHARE = 0.01
"""Of the loop's time, for saving as it goes."""
_LENSES: "weakref.WeakSet[Lens]" = weakref.WeakSet()


class Lens:
    """Watches a value function as your loop trains it. `docs/lens.md` is the manual.

    Args:
        model: Q(s) as [n, actions], V(s) as [n], or Q(s, a). A module, a method of one, or a list
            of twin critics.
        optimizer: the one that trains it, or a list if there are several.
        episodes: `tdlens.Episodes`, or a replay buffer like Stable-Baselines3's or CleanRL's.
        folder: where the traces go. It must be new or empty, unless `resume` is set.
        updates: how many the loop will make, if you know. Later ones are not probed.
        resume: whether to continue the run in `folder`, if there is one.
        target: what one-step targets bootstrap from; by default, `model`. Of twins, the lowest.
        policy: maps next states to the actions to bootstrap from; by default, the greedy ones.
        next_values: maps next states to their values, in place of `target` and `policy`.
        n_step: the steps of reward in your targets.
        targets: maps an array of indices to your own targets, if they are none of the above. With
            several environments it gets steps and environments.
        loss: maps predictions [n] and targets [n] to losses [n]; by default, the squared error.
        atoms, quantiles: the support of a categorical head, or the number of quantiles.
        critic: which of twin critics to watch; by default, the first.
        prepare: maps stored states to the model's input; by default, a cast to its dtype.
        features: the submodule whose output is Φ; by default, the last linear layer's input.
        label, game, seed: `tdlens plot` draws a curve for each label, with an interval over seeds.
        probe: your own subclass of `tdlens.Probe`, or a list of them.
        **probes: what is measured, and how often, such as `gain_period`.
    """

    def __init__(
        self,
        model: Critic | Sequence[Critic],
        optimizer: Optimizer | Sequence[Optimizer],
        episodes: Any,
        *,
        folder: str | Path,
        updates: int | None = None,
        resume: bool = False,
        gamma: float = 0.99,
        target: Critic | Sequence[Critic] | None = None,
        policy: OfStates | None = None,
        next_values: OfStates | None = None,
        n_step: int = 1,
        targets: Targets | None = None,
        loss: Loss | None = None,
        atoms: Array | None = None,
        quantiles: int = 0,
        critic: int | None = None,
        prepare: Callable[[Tensor], Tensor] | None = None,
        features: str | None = None,
        label: str = "run",
        game: str = "data",
        seed: int = 0,
        probe: Own = (),
        **probes: float | bool,
    ) -> None:
        require_known(probes, inspect.signature(Lens).parameters)
        self._folder = Folder(folder, resume)
        named = {"updates": updates, "gamma": gamma, "seed": seed, "label": label, "game": game}
        run = run_of(named | {"critic": critic, "n_step": n_step, "quantiles": quantiles})
        self._limit, (own, names) = run.updates, own_probes(probe)
        if earlier := self._folder.record:
            run = run_of(run.plain() | {"updates": earlier.settings["updates"]})
        self._chosen = probes | {"probe": "" if own else names}
        self._first_stretch = total = run.updates or FIRST_STRETCH
        probing = probing_for(total, self._chosen)
        self._settings = recorded(run, probing) | {"probe": names}
        if not (given := optimizers.listed(optimizer)):
            raise UserError("Give an optimiser. For a model that is not training, see `snapshot`.")
        description = Description(
            target, policy, next_values, targets, loss, prepare, features, atoms
        )
        self._subject = subject = Subject(model, given, episodes, run, description)
        self._panel = Panel(subject, probing, total, own)
        self._started, self._first_weights = False, ""
        self._steps_before = self._steps_seen = 0
        """The optimiser's count of steps: before the run, and with those made in its blocks."""
        if earlier:
            resuming.require_same_settings(self._folder.path, earlier.settings, self._settings)
            subject.updates = subject.began = earlier.results["updates"]
            self._folder.read_until(subject.updates)
        self._block: Block | None = None
        self._unlearnt: slots.Contents | None = None
        self._contents, self._versions = b"", self._weights_versions()
        self._saved, self._next_save = subject.updates, 0.0
        self.measured_at = 0
        """The last update at which anything but Δ was measured."""
        self._folder.path.mkdir(parents=True, exist_ok=True)
        _LENSES.add(self)

    @property
    def updates(self) -> int:
        """How many have been probed, with those before a restart."""
        return self._subject.updates

    @property
    def left_out(self) -> dict[str, str]:
        """Each measure that cannot be right in this loop, with the reason."""
        return dict(self._subject.notes.left_out)

    @contextmanager
    def update(
        self,
        indices: Array | Sequence[int] | None = None,
        environments: Array | Sequence[int] | None = None,
        *,
        written: int | None = None,
    ) -> Iterator[None]:
        """Put one update inside this: its forward pass, its backward pass and its step.

        `indices` are the minibatch's steps in the arrays. If you go on filling those, `written`
        counts the steps stored so far, of which step n lies at index n % capacity. With a replay
        buffer give neither: the minibatch is its last sample before the step.
        """
        if indices is None and self._subject.buffer is None:
            raise UserError("Give `lens.update` the minibatch's indices.")
        try:
            if indices is None:
                self.begin_at_sample()
                with self.at_each_sample(self.begin_at_sample):
                    yield
            else:
                self.begin(indices, environments, written)
                yield
            counted = self.end()
        except BaseException:
            self.abandon()
            raise
        if not counted and (self._limit is None or self.updates < self._limit):
            self._subject.notes.caution(
                "no step",
                "the optimiser made no step inside `lens.update`, or the buffer gave no sample, so "
                "that block does not count as an update. Put `optimizer.step()` inside it.",
            )

    @contextmanager
    def at_each_sample(self, listener: Callable[[], None]) -> Iterator[None]:
        """For a callback: calls `listener` whenever the buffer is sampled."""
        buffer = self._subject.buffer
        assert buffer is not None
        buffer.listen(listener)
        try:
            yield
        finally:
            buffer.ignore(listener)

    def cut(self) -> None:
        """For a callback: the environments were reset, and the buffer will not show it."""
        assert self._subject.buffer is not None
        self._subject.ring.cut(self._subject.buffer.written())

    def begin_at_sample(self) -> None:
        """`begin`, with the buffer's newest sample, unless the step has been made."""
        assert self._subject.buffer is not None
        if (sample := self._subject.buffer.take()) and not (self._block and self._block.steps):
            self.begin(sample[0], sample[1] if len(sample) > 1 else None)

    def begin(self, indices: Any, environments: Any = None, written: int | None = None) -> None:
        """The first half of `update`, for a callback. It drops a block that is still open."""
        self._close()
        if not self._started:
            self._start()
        subject, panel, update = self._subject, self._panel, self.updates + 1
        if self._limit is not None and update > self._limit:
            subject.notes.caution(
                "limit", f"updates after the first {self._limit:,} are not probed."
            )
            return
        if written is None and subject.buffer is None:
            self._require_unchanged(update - subject.began)
            written = subject.ring.slots
        subject.ring.advance(subject.buffer.written() if subject.buffer else int(written or 0))
        rows = subject.ring.rows(indices, environments)
        self._plan(update)
        if first := self._unlearnt is None:
            self._inspect(rows)
        busy = first or panel.has_own or panel.busy(update)
        self._block = (ProbedBlock if busy else Block)(subject, panel, rows, panel.watches(update))
        self._block.hook()

    def end(self) -> bool:
        """The second half of `update`. Returns whether there was an update to measure."""
        if (block := self._close()) is None or not block.steps:
            return False
        measured = self._panel.busy(block.update)
        block.finish()
        self._versions = self._weights_versions()
        if measured or (block.update - self._subject.began).bit_count() == 1:
            self._check_for_drift(block.rows)
        if measured:
            self.measured_at = block.update
        if block.update == self._limit:
            self.save()
        elif measured and time.monotonic() > self._next_save:
            self._write(measure=False)
        return True

    def abandon(self) -> None:
        """Training has stopped on an error or on Ctrl-C: drop the open block, and save."""
        self._close()
        if self._saved != self.updates and self._folder.path.exists():
            self._write(measure=self._versions == self._weights_versions(), last=False)

    def go_on(self) -> None:
        """Probe the updates after the first `updates` too, however many there are."""
        self._limit = None

    def scalars(self) -> dict[str, float]:
        """The latest value of each measure that has one, by a name such as `tdlens/srank`."""
        return self._panel.scalars()

    def traces(self) -> dict[str, pl.DataFrame]:
        """What has been measured so far: the same tables as a run of the pipeline has."""
        return self._traces(measure=True, last=True)

    def save(self) -> Path:
        """Write the traces so far, for `tdlens plot`; a later call replaces them."""
        self._write(measure=True)
        return self._folder.path

    def _close(self) -> Block | None:
        block, self._block = self._block, None
        if block:
            block.unhook()
            self._steps_seen += block.steps
        return block

    def _plan(self, update: int) -> None:
        panel = self._panel
        while update > panel.total:
            settings = panel.settings
            if self._first_stretch < SHORT <= panel.total:
                settings = probing_for(FIRST_STRETCH, self._chosen)
            if settings != panel.settings:
                self._subject.notes.caution(
                    "pace",
                    f"the first {panel.total:,} updates were measured in full, and later ones are "
                    "sampled, so a mean over all of training weighs the first more. Give "
                    "`updates`, the number in all.",
                )
            panel.extend(next_end(panel.total, self._first_stretch), settings)

    def _inspect(self, rows: np.ndarray) -> None:
        subject, panel = self._subject, self._panel
        with subject.unseen():
            checks.inspect(subject, panel.settings, np.resize(rows, 8))
            self._unlearnt = slots.cloned(checks.unlearnt(subject))
            if not subject.updates and (interference := panel.find(Interference)):
                interference.record(0)

    def _check_for_drift(self, rows: np.ndarray) -> None:
        subject = self._subject
        if (subject.steps_made() or 0) > self._steps_seen:
            why = (
                "the optimiser also makes steps outside `lens.update`, on rows that are not known."
            )
            subject.notes.leave_out("Δ", "lasting gain", why=why)
        if not self._unlearnt or "Δ" in subject.notes.left_out:
            return
        with subject.glance():
            if checks.matters(subject, self._unlearnt, rows):
                subject.notes.leave_out(
                    *("Δ", "lasting gain"),
                    why="something other than its weights, such as noise or a running mean, "
                    "changes the model's outputs from one update to the next.",
                )

    def _require_unchanged(self, count: int) -> None:
        """Without `written`, every row counts as filled. Looks at updates 1, 2, 4, 8, …"""
        if count.bit_count() > 1:
            return
        source = self._subject.ring.source
        contents = on_host(source.actions).tobytes() + on_host(source.rewards).tobytes()
        self._contents = self._contents or contents
        if contents != self._contents:
            raise UserError(
                "The arrays have changed since the first update. For a buffer that you go on "
                "filling, call `lens.update(indices, written=n)`, where n counts the steps stored."
            )

    def _weights_versions(self) -> list[int]:
        """torch counts the changes to each tensor, so this shows a checkpoint being loaded."""
        return [slot.holder()[slot.name]._version for slot in self._subject.network.trained]

    def _start(self) -> None:
        """At the first update, since a checkpoint may be loaded after the Lens is made."""
        subject, earlier = self._subject, self._folder.record
        self._steps_before = self._steps_seen = subject.steps_made() or 0
        self._first_weights = subject.digest()
        checkpoint = resuming.Checkpoint(self._first_weights, self._steps_before)
        done = checkpoint.place(earlier.results, self._folder.path, subject.notes) if earlier else 0
        subject.updates = subject.began = self._saved = done
        self._started = True
        if earlier:
            self._folder.read_until(done or -1)
        if earlier and done:
            self._steps_before -= done
            self._first_weights = earlier.results["first_weights"]
            subject.notes.left_out |= earlier.results["left_out"]
            self._panel.restore(self._folder.fixed_states())
            self._plan(done + 1)
            if delta := self._panel.find(Delta):
                delta.phase = bisect_right(delta.ends, done)

    def _traces(self, measure: bool, last: bool) -> dict[str, pl.DataFrame]:
        """A run of unknown length may have ended, so `last` measures its present network too."""
        subject, panel = self._subject, self._panel
        measure &= subject.updates > subject.began
        last &= measure and self._limit is None and self._versions == self._weights_versions()
        traces = self._folder.with_earlier(panel.traces(measure, subject.updates if last else None))
        if measure and self._limit in (None, subject.updates):
            panel.explain_gaps(traces)
        return panel.without_left_out(traces)

    def _write(self, measure: bool, last: bool = True) -> None:
        if self._folder.record and not self._started:
            return
        subject, start = self._subject, time.monotonic()
        traces, updates = self._traces(measure, last), subject.updates
        diverged = not all(weight.isfinite().all() for weight in subject.weights())
        results: dict[str, Any] = {"updates": updates, "diverged_at": updates if diverged else None}
        results |= {
            "left_out": subject.notes.left_out,
            "cautions": [*subject.notes.cautions.values()],
        }
        intact = self._versions == self._weights_versions()
        results |= {"first_weights": self._first_weights}
        results |= {"last_weights": subject.digest() if intact else None}
        if subject.steps_made() == self._steps_before + updates:
            results["steps_before"] = self._steps_before
        with uninterrupted():
            fixed = self._panel.fixed_states()
            self._folder.write(traces, self._settings, results, subject.data.device, fixed)
            self._saved, end = updates, time.monotonic()
            self._next_save = end + (end - start) / _SAVING_SHARE


@atexit.register
def _save_all() -> None:
    for lens in list(_LENSES):
        lens.abandon()
