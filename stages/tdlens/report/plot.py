"""`tdlens plot`: figures from any folders of traces, with no pipeline around them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tdlens.errors import UserError
from tdlens.fanout.machine import cores
from tdlens.report.catalogue import of_any_study
from tdlens.report.loading.results import Arm, Results, Stored, arm_of
from tdlens.report.stage import draw, write_csv
from tdlens.report.tables import gain_csv
from tdlens.runs.studies import Condition
from tdlens.store.layout import RECORD, JobStore
from tdlens.store.records import fingerprint

_STUDY = "runs"


def plot_runs(folders: Sequence[Path], out: Path) -> list[Path]:
    """Runs with equal settings form one curve, with an interval over seeds. Returns the PNGs."""
    results = Results("", {}, {_STUDY: _arms(_find(folders))}, {})
    drawn, _ = draw(of_any_study(_STUDY), results, out, min(cores(), 4), by_study=False)
    if not drawn:
        raise UserError("These runs have no gain, Δ or rank to draw, or they all diverged.")
    write_csv(gain_csv(results.arms(_STUDY)), out / "gain.csv")
    return [out / f"{picture.path.name}.png" for prepared in drawn for picture in prepared.pictures]


def _find(folders: Sequence[Path]) -> list[Stored]:
    homes: dict[Path, None] = {}
    for folder in folders:
        if not (records := sorted(folder.rglob(RECORD))):
            raise UserError(f"{folder} holds no run. A run's folder has a `{RECORD}`.")
        homes |= dict.fromkeys(path.parent.resolve() for path in records)
    found = [Stored.open(JobStore(home.parent), home.name) for home in homes]
    return [run for run in found if "updates" in run.record.results]


def _arms(runs: list[Stored]) -> list[Arm]:
    def values(run: Stored) -> dict[str, Any]:
        return {k: v for k, v in run.record.settings.items() if k not in ("game", "seed")}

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
    keys = dict.fromkeys(key for one in every for key in one)
    varied = [key for key in keys if len({one[key] for one in every if key in one}) > 1]
    arms = []
    for group in groups.values():
        own = values(next(iter(group.values())))
        changed = {k: own[k] for k in varied if k in own and k not in ("objective", "optimizer")}
        source = "online" if "warmup" in own else "offline"
        arms.append(
            arm_of(Condition(source, dict.fromkeys(keys) | own, changed), list(group.values()))
        )
    return arms
