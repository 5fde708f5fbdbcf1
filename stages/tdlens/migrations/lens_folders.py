"""The records that the first two releases' Lens wrote. This description never changes."""

from dataclasses import replace

from tdlens.store.records import Record
from tdlens.store.saves import STATES, Save

_UNRECORDED = {
    "critic": None,
    "n_step": 1,
    "quantiles": 0,
    "delta_share": 1.0,
    "gain_samples": 0,
    "gain_stride": 1,
    "far_stride": 0,
    "single_stride": 1,
    "delta_states": 1.0,
    "interference_probes": 0,
    "interference_samples": 128,
    "churn_period": 0,
    "capacity_probes": 0,
    "capacity_steps": 200,
    "fixed_states": 512,
    "held_out_probes": 10,
}
"""What they meant by leaving a setting out."""


def with_all_settings(record: Record) -> Record:
    lacking = {key: value for key, value in _UNRECORDED.items() if key not in record.settings}
    return replace(record, settings=record.settings | lacking)


def for_restart(save: Save) -> Save:
    """Also with what they did not list: the fixed states, restarts and checks."""
    record, contents, states = with_all_settings(save.record), save.contents, save.folder / STATES
    if "restart_files" not in record.results and states.exists():
        contents = contents | {STATES: states.read_bytes()}
    unlisted: dict[str, object] = {"restarts": [], "holes": [], "recipe": {}}
    unlisted |= {"loss_differs": None, "loss_checks": 0, "diverged_at": None}
    return Save(save.folder, replace(record, results=unlisted | record.results), contents)
