"""`Lens`: the probes, around the updates of any torch model."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from torch import Tensor
from torch.optim import Optimizer

from tdlens.errors import UserError
from tdlens.lens.data.episodes import Array, on_host
from tdlens.lens.folder.files import Folder
from tdlens.lens.folder.saving import Depth, Saver
from tdlens.lens.model import optimizers, slots
from tdlens.lens.model.critics import Critic
from tdlens.lens.model.learner import Description, LoopLearner
from tdlens.lens.model.scoring import Loss, OfStates, Targets
from tdlens.lens.settings import (
    FIRST_STRETCH,
    SHORT,
    LensProbing,
    next_end,
    plain_numbers,
    probing_for,
    require_known,
    run_of,
)
from tdlens.lens.update import checks
from tdlens.lens.update.block import Block, ProbedBlock
from tdlens.lens.update.probes import LoopProbes, Own, own_probes, with_keywords
from tdlens.probes.base import Scheduled
from tdlens.probes.declarations import Assumption
from tdlens.probes.registry import kind_of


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
        own, names = own_probes(probe)
        own_keys = [key for make in own for key in kind_of(make).Options.names()]
        require_known(probes, [*inspect.signature(Lens).parameters, *own_keys])
        keywords = plain_numbers(probes)
        own = [with_keywords(make, keywords) for make in own]
        named = {"updates": updates, "gamma": gamma, "seed": seed, "label": label, "game": game}
        run = run_of(named | {"critic": critic, "n_step": n_step, "quantiles": quantiles})
        limit = run.updates
        home = Folder(folder, resume, name=(run.label, run.game, run.seed))
        if earlier := home.record:
            run = run_of(run.plain() | {"updates": earlier.settings["updates"]})
        self._chosen = {k: value for k, value in keywords.items() if k in LensProbing.names()}
        self._first_stretch = total = run.updates or FIRST_STRETCH
        probing = probing_for(total, self._chosen)
        settings = run.plain() | probing.plain() | {"probe": names}
        settings |= {key: keywords[key] for key in own_keys if key in keywords}
        if not (given := optimizers.listed(optimizer)):
            raise UserError("Give an optimiser. For a model that is not training, see `snapshot`.")
        description = Description(
            target, policy, next_values, targets, loss, prepare, features, atoms
        )
        self._learner = learner = LoopLearner(model, given, episodes, run, description)
        self._probes = LoopProbes(learner, probing, total, own)
        self._saver = Saver(home, learner, self._probes, settings, limit)
        self._steps_seen = 0
        """The optimiser's count of steps before the run, with those made in its blocks."""
        self._block: Block | None = None
        self._unlearnt: slots.Contents | None = None
        self._contents = b""
        self._on_schedule = False
        """Whether a probe that measures only now and then is due in the open block."""
        self.measured_at = 0
        """The last update at which anything but Δ was measured."""

    @property
    def updates(self) -> int:
        """How many have been probed, with those before a restart."""
        return self._learner.updates

    @property
    def left_out(self) -> dict[str, str]:
        """Each measure that cannot be right in this loop, with the reason."""
        return dict(self._learner.notes.left_out)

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
        if indices is None and self._learner.buffer is None:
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
        limit = self._saver.limit
        if not counted and (limit is None or self.updates < limit):
            self._learner.notes.caution(
                "no step",
                "the optimiser made no step inside `lens.update`, or the buffer gave no sample, so "
                "that block does not count as an update. Put `optimizer.step()` inside it.",
            )

    @contextmanager
    def at_each_sample(self, listener: Callable[[], None]) -> Iterator[None]:
        """For a callback: calls `listener` whenever the buffer is sampled."""
        buffer = self._learner.buffer
        assert buffer is not None
        buffer.listen(listener)
        try:
            yield
        finally:
            buffer.ignore(listener)

    def cut(self) -> None:
        """For a callback: the environments were reset, and the buffer will not show it."""
        assert self._learner.buffer is not None
        self._learner.ring.cut(self._learner.buffer.written())

    def begin_at_sample(self) -> None:
        """`begin`, with the buffer's newest sample, unless the step has been made."""
        assert self._learner.buffer is not None
        if (sample := self._learner.buffer.take()) and not (self._block and self._block.steps):
            self.begin(sample[0], sample[1] if len(sample) > 1 else None)

    def begin(self, indices: Any, environments: Any = None, written: int | None = None) -> None:
        """The first half of `update`, for a callback. It drops a block that is still open."""
        self._close()
        learner, probes, saver = self._learner, self._probes, self._saver
        if not saver.folder.claim.held and saver.limit != self.updates:
            saver.folder.take()
        if not saver.started:
            self._start()
        update, limit = self.updates + 1, saver.limit
        if limit is not None and update > limit:
            learner.notes.caution("limit", f"updates after the first {limit:,} are not probed.")
            saver.keep_up()
            return
        if written is None and learner.buffer is None:
            self._require_unchanged(update - learner.began)
            written = learner.ring.slots
        learner.ring.advance(learner.buffer.written() if learner.buffer else int(written or 0))
        rows = learner.ring.rows(indices, environments)
        self._plan(update)
        if first := self._unlearnt is None:
            self._inspect(rows)
        due = probes.due(update)
        self._on_schedule = any(isinstance(probe, Scheduled) for probe in due)
        self._block = (ProbedBlock if first or due else Block)(
            learner, probes, rows, probes.watches(update)
        )
        self._block.hook()
        saver.in_update = True

    def end(self) -> bool:
        """The second half of `update`. Returns whether there was an update to measure."""
        if (block := self._close()) is None or not block.steps:
            return False
        measured = self._on_schedule
        try:
            block.finish()
        finally:
            if self.updates == block.update:  # Also after a Ctrl-C that had to wait.
                self._saver.updated()
        if measured or (block.update - self._learner.began).bit_count() == 1:
            self._check_for_drift(block.rows)
        if measured:
            self.measured_at = block.update
        self._saver.keep_up()
        return True

    def abandon(self) -> None:
        """Training has stopped on an error or on Ctrl-C: drop the open block, and save."""
        self._close()
        self._saver.save_quietly(Depth.ASKED)

    def finish(self) -> None:
        """For a callback: training is over for now. As `save`, but a failure only warns."""
        self._saver.finish()

    def describe(self, settings: dict[str, object]) -> None:
        """For a callback: the algorithm's settings, which tell its checkpoints from another's."""
        self._saver.recipe |= {f"`{name}`": str(value) for name, value in settings.items()}

    def go_on(self) -> None:
        """Probe the updates after the first `updates` too, however many there are."""
        self._saver.limit = None

    def scalars(self) -> dict[str, float]:
        """The latest value of each measure that has one, by a name such as `tdlens/srank`."""
        return self._probes.scalars()

    def traces(self) -> dict[str, pl.DataFrame]:
        """What has been measured so far: the same tables as a run of the pipeline has."""
        return self._saver.traces(Depth.FINAL)

    def save(self) -> Path:
        """Write the traces so far, for `tdlens plot`; a later call replaces them."""
        self._saver.save(Depth.FINAL, checkpoint=True)
        return self._saver.folder.path

    def _close(self) -> Block | None:
        block, self._block, self._saver.in_update = self._block, None, False
        if block:
            block.unhook()
            self._steps_seen += block.steps
        return block

    def _plan(self, update: int) -> None:
        probes = self._probes
        while update > probes.total:
            settings = probes.settings
            if self._first_stretch < SHORT <= probes.total:
                settings = probing_for(FIRST_STRETCH, self._chosen)
            if settings != probes.settings:
                self._learner.notes.caution(
                    "pace",
                    f"the first {probes.total:,} updates were measured in full, and later ones are "
                    "sampled, so a mean over all of training weighs the first more. Give "
                    "`updates`, the number in all.",
                )
            probes.extend(next_end(probes.total, self._first_stretch), settings)

    def _inspect(self, rows: np.ndarray) -> None:
        learner, probes = self._learner, self._probes
        with learner.isolated():
            checks.inspect(learner, probes.assumptions, np.resize(rows, 8))
            self._unlearnt = slots.cloned(checks.unlearnt(learner))
            for probe in probes.active:
                probe.join_loop(learner.updates)

    def _check_for_drift(self, rows: np.ndarray) -> None:
        learner, assumptions = self._learner, self._probes.assumptions
        if (learner.steps_made() or 0) > self._steps_seen:
            why = (
                "the optimiser also makes steps outside `lens.update`, on rows that are not known."
            )
            assumptions.fail(Assumption.NO_DRIFT, why)
        if not self._unlearnt or not assumptions.still_needed(Assumption.NO_DRIFT):
            return
        with learner.glance():
            if checks.matters(learner, self._unlearnt, rows):
                assumptions.fail(
                    Assumption.NO_DRIFT,
                    why="something other than its weights, such as noise or a running mean, "
                    "changes the model's outputs from one update to the next.",
                )

    def _require_unchanged(self, count: int) -> None:
        """Without `written`, every row counts as filled. Looks at updates 1, 2, 4, 8, …"""
        if count.bit_count() > 1:
            return
        source = self._learner.ring.source
        contents = on_host(source.actions).tobytes() + on_host(source.rewards).tobytes()
        self._contents = self._contents or contents
        if contents != self._contents:
            raise UserError(
                "The arrays have changed since the first update. For a buffer that you go on "
                "filling, call `lens.update(indices, written=n)`, where n counts the steps stored."
            )

    def _start(self) -> None:
        self._saver.start()
        self._steps_seen = self._learner.steps_made() or 0
        if done := self.updates:
            self._plan(done + 1)
