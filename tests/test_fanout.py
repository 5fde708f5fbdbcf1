"""Keys, placement and the forecast."""

import json

import pytest

from project import counts
from tdlens.fanout import machine
from tdlens.fanout.job import Input, Job
from tdlens.jobs import Cost
from tdlens.project.forecast import span
from tdlens.store import layout

GB = 2**30


def test_workers_on_one_dataset_count_it_once():
    def job(seed):
        data = Input(layout.rollouts("tiny"), f"Pong/seed{seed}", layout.ROLLOUT)
        return Job("", None, {"rollout": data}, Cost(GB, shared_memory=3 * GB))

    each = machine.WORKER_MEMORY + GB
    assert machine.memory_for([job(0), job(0), job(1)]) == 3 * each + 6 * GB


def test_runs_spread_over_gpus_within_their_memory():
    job, tenants = Job("", None, cost=Cost(3 * GB)), [[], [], []]
    while (gpu := machine.pick_gpu(job, tenants, [80 * GB, 10 * GB, 4 * GB], most=3)) is not None:
        tenants[gpu].append(job)
        assert len(tenants[1]) >= min(2, len(tenants[0]) - 1)
    assert [len(jobs) for jobs in tenants] == [3, 2, 0]


@pytest.mark.parametrize(("workers", "wanted"), [(1, 12), (2, 7), (9, 3)])
def test_the_span_of_a_pool_by_hand(workers, wanted):
    assert span([2, 3, 2, 3, 2], workers) == wanted


def test_the_plan_counts_what_a_repro_then_computes(project):
    with project.params() as params:
        params["sizes"]["tiny"]["seeds"].append(1)
    before = project.files()
    lines = {line["stage"]: line for line in json.loads(project.run("tdlens", "plan", "--json"))}
    assert project.files() == before
    stages = counts(project.run("tdlens", "rollouts", "tiny") + project.runs("memorisation"))
    assert stages == {name: (lines[name]["computed"], lines[name]["reused"]) for name in stages}
    assert (lines["total"]["computed"], lines["experts"]["seconds"]) == (3, 0)
    grown = sum(map(len, project.files().values())) - sum(map(len, before.values()))
    # DVC's cache holds a second copy.
    assert lines["memorisation"]["disk"] + lines["rollouts"]["disk"] == pytest.approx(
        2 * grown, 0.2
    )
