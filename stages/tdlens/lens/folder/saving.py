"""Keeps a Lens's run in its folder: takes up an earlier run, and saves as training goes and ends.

Only a save that the user asks for can raise.
"""

import atexit
import sys
import threading
import weakref
from collections.abc import Callable
from enum import IntEnum
from typing import Any

from polars.exceptions import PanicException

from tdlens.lens.data.episodes import on_host
from tdlens.lens.folder import resuming
from tdlens.lens.folder.files import Folder, Traces
from tdlens.lens.folder.log import Log
from tdlens.lens.folder.pace import Pace
from tdlens.lens.folder.trail import Trail
from tdlens.lens.interrupts import uninterrupted
from tdlens.lens.model.learner import LoopLearner
from tdlens.lens.notes import tell
from tdlens.lens.update.divergence import Divergence
from tdlens.lens.update.probes import LoopProbes
from tdlens.store.saves import LOGGED, place_aside

_SAVERS: "weakref.WeakSet[Saver]" = weakref.WeakSet()
_UNTIL_EXIT: "list[Saver]" = []


class Depth(IntEnum):
    """How much a save holds."""

    MEASURED = 0
    """What has been measured."""
    ASKED = 1
    """Also what is measured only on asking, such as rank that waits for more states."""
    FINAL = 2
    """Also the present network, if the run's length is unknown."""


class Saver:
    def __init__(
        self,
        folder: Folder,
        learner: LoopLearner,
        probes: LoopProbes,
        settings: dict[str, Any],
        limit: int | None,
    ) -> None:
        self._handles: list[Any] = []
        self.folder, self._learner, self._probes, self._settings = folder, learner, probes, settings
        self.divergence, self._told = Divergence(learner), 0
        self.limit = limit
        """The last update to probe."""
        self.recipe = resuming.recipe_of(learner)
        """What is known of how the loop trains, to tell another run's checkpoint by."""
        self.started = self.in_update = self._checkpoint_waits = self._failing = False
        self._earlier, self._asked = folder.traces, Traces()
        """The traces from before a restart, and those of the last save that measured."""
        self._history: dict[str, Any] = {"first_weights": "", "holes": [], "restarts": []}
        self._steps_before, self._checkpoint_at, self._final_at = 0, -1, -1
        self._saved, self._pace = (0, Depth.FINAL), Pace()
        self._log, self._log_saved, self._log_at_checkpoint = Log(), 0, 0
        """With its length at the last save, and at the last checkpoint."""
        self._thread, self._versions = threading.current_thread(), self._weights_versions()
        self._trail = Trail(learner.weights(), folder.trail)
        self._seen = {self._trail.mark()}
        if earlier := folder.record:
            resuming.require_same_settings(folder.path, earlier.settings, settings)
            learner.updates = learner.began = earlier.results["updates"]
        folder.take(self._save_all)
        self.follow()
        _SAVERS.add(self)

    def follow(self) -> None:
        """The model's weights or its optimisers are new."""
        self._trail.follow(self._learner.weights())
        for handle in self._handles:
            handle.remove()
        self._handles = []
        for optimizer in self._learner.optimizers:
            self._handles += [
                optimizer.register_state_dict_post_hook(_weakly(self._checkpoint_made)),
                optimizer.register_load_state_dict_post_hook(_weakly(self._checkpoint_loaded)),
            ]

    def __del__(self, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        """A Lens may be dropped long before Python exits, as when its function returns.

        It may also outlive this module's globals, so `exiting` is bound early.
        """
        if not self._handles or exiting():
            return
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            _UNTIL_EXIT.append(self)  # Measuring here would disturb that thread's generators.
            return
        self.save_quietly(Depth.FINAL, ending=True)
        self.folder.claim.release()
        for handle in self._handles:
            handle.remove()

    def start(self) -> None:
        """At the first update, since a checkpoint may be loaded after the Lens is made."""
        learner, done, self._thread = self._learner, 0, threading.current_thread()
        self._history["first_weights"] = learner.digest()
        if self.folder.record:
            done = self._take_up()
        learner.updates = learner.began = done
        self._steps_before = (learner.steps_made() or 0) - done
        self._trail.end_at(done)
        self._log.move_to(done)
        self._saved, self.started = (done, Depth.FINAL), True

    def _take_up(self) -> int:
        """Returns the update from which the folder's run goes on."""
        folder, run, notes = self.folder, self.folder.record, self._learner.notes
        assert run is not None
        results, last = run.results, run.results["updates"]
        found = resuming.place(
            folder.path, run, self._trail, self._learner, self._seen, self.recipe
        )
        done = last if found is None else found
        folder.superseded = done < last
        if not done:
            self._earlier, self._trail = {}, Trail(self._learner.weights(), {})
            tell(
                f"no checkpoint of the run in {folder.path} was loaded, so it begins again. Its "
                f"{last:,} updates so far are kept in {place_aside(folder.path, run)}."
            )
            return 0
        kept = self._trail.kept(done)
        if done >= last:  # Nothing is superseded, so nothing that was logged since may be dropped.
            kept.pop(LOGGED, None)
        self._earlier = resuming.cut_back(folder.traces, done, kept)
        self._history = {
            "first_weights": results["first_weights"],
            "holes": resuming.holes_after(results, found),
            "restarts": [*(then for then in results["restarts"] if then < done), done],
        }
        resuming.restore_notes(notes, results, done)
        self._probes.restore(folder.states, self._earlier)
        if (found is None or found > last) and (self.limit is None or last < self.limit):
            notes.caution("hole", resuming.hole_in_words(last, found))
        return done

    def _weights_versions(self) -> list[int]:
        """torch counts the changes to each tensor, so this shows a checkpoint being loaded."""
        return [weight._version for weight in self._learner.weights()]

    @property
    def _intact(self) -> bool:
        """Whether the weights are as the last probed update left them."""
        return self._versions == self._weights_versions()

    def updated(self) -> None:
        """As soon as a probed update is over."""
        self._versions = self._weights_versions()
        self._trail.add(self._learner.updates)

    def add_to_log(self, update: int, numbers: dict[str, float]) -> None:
        """A run that has reached its last update has let go of its folder."""
        if not self.folder.claim.held:
            self.folder.take()
        self._log.add(update, numbers)

    def keep_up(self) -> None:
        """After every update, probed or not. The folder hears at once of a failed check."""
        notes, told = self._learner.notes, self._told
        self._told = len(notes.left_out) + bool(notes.findings["diverged_at"])
        if self._checkpoint_waits:
            self._checkpoint_made()
        if self._learner.updates == self.limit:
            owed = self._saved < (self._learner.updates, Depth.FINAL) and not self._failing
            if owed or self._pace.due():
                self.save_quietly(Depth.FINAL)
        elif self._pace.due() or self._told != told:
            self.save_quietly(Depth.MEASURED)

    def _checkpoint_loaded(self) -> None:
        self._seen.add(self._trail.mark())

    def _checkpoint_made(self) -> None:
        """The loop has asked for its optimiser's state, so a restart may go on from here."""
        self._checkpoint_waits = self.in_update or self._thread is not threading.current_thread()
        if not self._checkpoint_waits and self._pace.allows_checkpoint():
            self.save_quietly(Depth.MEASURED, checkpoint=True)

    def _save_all(self) -> bool:
        """For a later Lens that asks for the folder."""
        self.save_quietly(Depth.FINAL)
        return self._saved[0] == self._learner.updates or not self.started

    def finish(self) -> None:
        """Saves, and leaves the folder to any other job until the next update."""
        self.save_quietly(Depth.FINAL, checkpoint=True)
        if not self._failing:
            self.folder.claim.release()

    def save_quietly(self, depth: Depth, checkpoint: bool = False, ending: bool = False) -> None:
        """Saves what is not yet saved. A failure is told once while training, and at its end."""
        updates, claim = self._learner.updates, self.folder.claim
        logged = len(self._log) > self._log_saved
        if not claim.held or (updates == self._learner.began and not logged):
            return
        news = logged or (checkpoint and self._new_checkpoint())
        if self._saved >= (updates, depth) and not news:
            return
        if ending and claim.deleted:
            return  # Training is over, and the user has thrown its folder away.
        # If measuring fails, as it may after the loop's own error, the rest is still saved.
        problems = []
        for attempt in dict.fromkeys((depth, Depth.MEASURED)):
            try:
                self.save(attempt, checkpoint)
            except (Exception, PanicException) as error:
                problems.append(f"{type(error).__name__}: {error}")
            else:
                self._saved = max(self._saved, (updates, depth))
                if problems:
                    tell(f"the final measurements failed ({problems[0]}). The rest is saved.")
                return
        words = f"could not save to {self.folder.path} ({problems[-1]})."
        if ending:
            tell(f"{words} Updates after {self._saved[0]:,} are not saved.")
        elif not self._failing:
            tell(f"{words} Training goes on, and the Lens will try again.")
        self._failing = True

    def _new_checkpoint(self) -> bool:
        """Past the limit, the weights belong to no probed update."""
        updates = self._learner.updates
        known = updates == self._checkpoint_at and self._trail.mark() in self._trail.at(updates)
        known = known and len(self._log) == self._log_at_checkpoint
        return self.started and updates != self.limit and not known

    def save(self, depth: Depth, checkpoint: bool) -> None:
        learner, folder, updates = self._learner, self.folder, self._learner.updates
        if folder.record and updates == learner.began:
            self._save_only_log()
            return
        with self._pace.saving():
            traces = self.traces(depth)
            if checkpoint and self._new_checkpoint():
                self._trail.end_at(updates)
                self._trail.keep(updates, resuming.sums_at(traces, updates))
            if lost := self._earlier.keys() - traces.keys():
                folder.superseded = True
            trail = self._trail.arrays(learner.weights() if self._intact else None)
            with uninterrupted():
                fixed, device = self._probes.fixed_states(), learner.data.device.type
                results = self._results() | self._logged_names(traces)
                folder.write(traces, self._settings, results, device, fixed, trail, on_host)
                self._log_saved = len(self._log)
                self._earlier = {k: v for k, v in self._earlier.items() if k not in lost}
                self._saved, self._failing = max(self._saved, (updates, depth)), False
                if checkpoint:
                    self._checkpoint_at, self._log_at_checkpoint = updates, len(self._log)
                if updates == self.limit:
                    folder.claim.release()

    def _save_only_log(self) -> None:
        """The earlier run as it was, since no update has been made, with what was logged."""
        folder, run = self.folder, self.folder.record
        if not run or len(self._log) == self._log_saved:
            return
        if self._learner.digest() != run.results["last_weights"]:
            words = "logged numbers are not saved until an update shows which run they belong to."
            self._learner.notes.remark("log", words)
        else:
            traces = resuming.joined(folder.traces, self._log.traces())
            results = run.results | self._logged_names(traces)
            superseded, folder.superseded = folder.superseded, False
            with uninterrupted():
                folder.write(traces, run.settings, results, run.device, folder.states, folder.trail)
                folder.superseded, self._log_saved = superseded, len(self._log)

    def _logged_names(self, traces: Traces) -> dict[str, list[str]]:
        """For the record. A user's probe may have taken the trace's name."""
        ours = LOGGED in traces and not self._probes.gives(LOGGED)
        return {LOGGED: [n for n in traces[LOGGED].columns if n != "update"]} if ours else {}

    def traces(self, depth: Depth) -> Traces:
        learner, probes = self._learner, self._probes
        measure = depth > Depth.MEASURED and learner.updates > learner.began
        last = measure and depth == Depth.FINAL and self.limit is None and self._intact
        own = {}
        if last or self._final_at != learner.updates:  # Else the network that was measured is gone.
            own = probes.traces(measure, learner.updates if last else None)
        if last:
            self._final_at = learner.updates
        if measure and own:
            self._asked = own
        logged = {} if probes.gives(LOGGED) else self._log.traces()
        traces = resuming.joined(self._earlier, logged | self._asked | own)
        if measure and self.limit in (None, learner.updates):
            for topic, words in probes.gaps(traces).items():
                learner.notes.remark(topic, words)
        return probes.without_left_out(traces)

    def with_earlier(self, traces: Traces) -> Traces:
        """A probe's traces and the log, as a save would have them."""
        traces = self._log.traces() | traces
        earlier = {name: self._earlier[name] for name in {LOGGED, *traces} & self._earlier.keys()}
        return self._probes.without_left_out(resuming.joined(earlier, traces))

    def _results(self) -> dict[str, Any]:
        learner, notes, updates = self._learner, self._learner.notes, self._learner.updates
        self.divergence.read()
        results = self._history | {
            "updates": updates,
            **notes.findings,
            "loss": learner.loss_name,
            "own_targets": learner.objective.own_targets is not None,
            "left_out": notes.left_out,
            "cautions": notes.recorded(),
            "recipe": self.recipe,
            "last_weights": learner.digest() if self._intact else None,
            **self._probes.active.recorded(),
        }
        if learner.steps_made() == self._steps_before + updates:
            results["steps_before"] = self._steps_before
        return results


def _weakly(method: Callable[[], None]) -> Callable[..., None]:
    """A hook that does not keep the Lens alive."""
    reference = weakref.WeakMethod(method)

    def hook(*_: object) -> None:
        if alive := reference():
            alive()

    return hook


@atexit.register
def _save_at_exit() -> None:
    for saver in [*_SAVERS, *_UNTIL_EXIT]:
        saver.save_quietly(Depth.FINAL, ending=True)
