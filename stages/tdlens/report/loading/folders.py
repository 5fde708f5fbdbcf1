"""Runs found in folders, such as a Lens's, with no `params.yaml` to name them."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from tdlens.errors import UserError
from tdlens.migrations.lens_folders import with_all_settings
from tdlens.migrations.settings import filled
from tdlens.params.studies import Condition
from tdlens.report.loading.arms import Arm, arm_of
from tdlens.report.loading.stored import Stored
from tdlens.store import packs, saves
from tdlens.store.layout import RECORD, START, JobStore
from tdlens.store.records import fingerprint


@dataclass(frozen=True, eq=False)
class _Saved(Stored):
    """A Lens's run, as its folder held it at one moment."""

    save: saves.Save

    def _read(self, file: str) -> pl.DataFrame:
        return self.save.table(file)


def _open(home: Path) -> Stored:
    store = JobStore(home.parent)
    if (record := saves.newest_record(home)).code:  # Only the pipeline records its code.
        return Stored(store, home.name, record)
    save = saves.Save.read(home)
    return _Saved(store, home.name, with_all_settings(save.record), save)


def _homes(folder: Path) -> list[Path]:
    """It may be a packed published folder, hold some, or lie within one."""
    below = [Path(place) for place, inside, _ in os.walk(folder) if packs.FOLDER in inside]
    for home in (*below, *folder.resolve().parents):
        packs.unpack(home)
    return saves.homes(folder)


def holds_runs(folder: str | Path) -> bool:
    return bool(_homes(Path(folder)))


def find_runs(folders: Sequence[Path]) -> list[Stored]:
    homes: dict[Path, None] = {}
    for folder in folders:
        if not (inside := _homes(folder)):
            raise UserError(f"{folder} holds no run. A run's folder has a `{RECORD}`.")
        homes |= dict.fromkeys(home.resolve() for home in inside)
    found = [_open(home) for home in homes]
    if started := [run for run in found if START in run.record.inputs]:
        raise UserError(
            f"{started[0].store.root / started[0].name} started from another run's weights, and "
            "only params.yaml says whose. Name its study or its arm, and not its folder."
        )
    return [run for run in found if "updates" in run.record.results]


def arms_of(runs: list[Stored]) -> list[Arm]:
    """Runs whose settings are equal, game and seed aside, form one arm."""
    keys = dict.fromkeys(key for run in runs for key in run.record.settings)

    def values(run: Stored) -> dict[str, Any]:
        own = {k: v for k, v in run.record.settings.items() if k not in ("game", "seed")}
        return filled(own, keys)

    groups: dict[str, dict[tuple[str, int], Stored]] = {}
    for run in runs:
        twin = groups.setdefault(fingerprint(values(run)), {}).setdefault((run.game, run.seed), run)
        if twin.record.files != run.record.files:
            raise UserError(
                f"{twin.store.root / twin.name} and {run.store.root / run.name} have the same "
                "label, game and seed, so they cannot be told apart. Give `Lens` another `label` "
                "or `seed`, or leave one out."
            )
    every = [values(run) for run in runs]
    varied = [key for key in keys if len({one[key] for one in every if key in one}) > 1]
    arms = []
    for group in groups.values():
        own = values(next(iter(group.values())))
        changed = {k: own[k] for k in varied if k in own and k not in ("objective", "optimizer")}
        source = "online" if "warmup" in own else "offline"
        settings = dict.fromkeys(key for key in keys if key not in ("game", "seed")) | own
        arms.append(arm_of(Condition(source, settings, changed), list(group.values())))
    return arms
