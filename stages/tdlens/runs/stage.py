"""A `runs` stage: one job for each run of a study."""

from typing import Any

from tdlens.atari.settings import SIDE
from tdlens.fanout.job import Input, Job, Plan
from tdlens.runs.settings import Online
from tdlens.runs.studies import Run, expand
from tdlens.store import layout

ENTRIES = {
    "offline": "tdlens.runs.offline",
    "online": "tdlens.runs.online",
    "gridworld": "tdlens.runs.maze",
    "theory": "tdlens.runs.theory",
}
_ROW_BYTES = 400
"""The bookkeeping of one state: its stack, RAM, cached values and last visit."""
_UPDATE_COST = {"paper": 12.0, "nature": 6.0, "small": 1.0, "mlp": 0.1}
"""Roughly, in updates of the `small` network. It orders jobs and weighs their progress."""


def plan(params: dict[str, Any], size: str, study: str) -> Plan:
    jobs = [_job(run, size) for run in expand(params, size, study)]
    return Plan(study, layout.runs(size, study), jobs)


def _job(run: Run, size: str) -> Job:
    source, values = run.condition.source, run.settings
    name, entry = run.name, ENTRIES[source]
    if source == "theory":
        return Job(name, entry, values, work=500)
    cost = _UPDATE_COST[values["network"]]
    if source == "gridworld":
        return Job(name, entry, values, work=cost * values["updates"])
    if source == "online":
        online = Online.pick(values)
        memory = min(online.buffer, online.steps) * (SIDE**2 + _ROW_BYTES)
        work = 1.2 * cost * online.updates_by(online.steps) + 0.15 * online.steps
        return Job(name, entry, values, memory=memory, work=work)
    rollout = Input(layout.rollouts(size), layout.rollout_name(run.game, run.seed), layout.ROLLOUT)
    steps = rollout.record().results["steps"]
    return Job(
        name,
        entry,
        values,
        {"rollout": rollout},
        memory=steps * _ROW_BYTES,
        shared_memory=steps * SIDE**2,
        work=cost * values["updates"],
    )
