"""Cores and memory under control groups, on made-up /proc and /sys trees."""

import os
from types import SimpleNamespace

import psutil
import pytest

from tdlens.fanout import machine

GB = 10**9
NO_LIMIT_V1 = 9223372036854771712
DISK = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw"
V2 = "30 22 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate"


def v1(controllers, top="/"):
    return f"31 22 0:27 {top} /sys/fs/cgroup/{controllers} rw - cgroup cgroup rw,{controllers}"


@pytest.fixture
def given(tmp_path, monkeypatch):
    """Cores and free gigabytes in such a tree, on a machine with 64 and 100."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=100 * GB))

    def measure(groups, mounts, files):
        tree = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        if groups:
            tree["proc/self/cgroup"] = "\n".join(groups)
            tree["proc/self/mountinfo"] = "\n".join([DISK, *mounts])
        for name, text in tree.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        return machine.cores(tmp_path), machine.free_memory(tmp_path) / GB

    return measure


def stat(**gigabytes):
    return "\n".join(f"{name} {size * GB}" for name, size in gigabytes.items())


def test_a_system_without_control_groups_has_the_whole_machine(given):
    assert given([], [], {}) == (64, 100)


@pytest.mark.parametrize(
    ("quota", "cores"),
    [
        ("max 100000", 64),
        ("250000 100000", 2),
        ("150000 50000", 3),
        ("20000 100000", 1),
        ("12800000 100000", 64),
    ],
)
def test_a_quota_is_rounded_down_to_whole_cores(given, quota, cores):
    assert given(["0::/"], [V2], {"cpu.max": quota}) == (cores, 100)


@pytest.mark.parametrize(
    ("most", "high", "free"),
    [
        ("max", "max", 100),
        (8 * GB, "max", 5),
        (8 * GB, 7 * GB, 4),
        ("max", 2 * GB, 0),
        (500 * GB, "max", 100),
    ],
)
def test_cached_files_are_free_but_shared_memory_is_not(given, most, high, free):
    files = {"memory.max": most, "memory.high": high, "memory.current": 6 * GB}
    files["memory.stat"] = stat(anon=2, file=4, shmem=1, active_file=1, inactive_file=2)
    assert given(["0::/"], [V2], files) == (64, free)


@pytest.mark.parametrize(
    ("quota", "limit", "wanted"), [(800000, 16, (4, 6)), (300000, 4, (3, 3))], ids=["above", "own"]
)
def test_the_tightest_group_on_the_way_up_holds(given, quota, limit, wanted):
    files = {
        "lab/cpu.max": "400000 100000",
        "lab/memory.max": 32 * GB,
        "lab/memory.current": 30 * GB,
        "lab/memory.stat": stat(inactive_file=4),
        "lab/jobs/cpu.max": "max 100000",
        "lab/jobs/job:7/cpu.max": f"{quota} 100000",
        "lab/jobs/job:7/memory.max": limit * GB,
        "lab/jobs/job:7/memory.current": GB,
        "lab/other/cpu.max": "100000 100000",
    }
    assert given(["0::/lab/jobs/job:7"], [V2], files) == wanted


def test_version_1_beside_an_empty_version_2(given):
    groups = ["5:cpuset:/other", "4:memory:/slurm/job", "3:cpu,cpuacct:/user/me", "0::/"]
    unified = V2.replace("/sys/fs/cgroup", "/sys/fs/cgroup/unified")
    files = {
        "cpu,cpuacct/user/cpu.cfs_quota_us": 600000,
        "cpu,cpuacct/user/cpu.cfs_period_us": 100000,
        "cpu,cpuacct/user/me/cpu.cfs_quota_us": -1,
        "cpu,cpuacct/user/me/cpu.cfs_period_us": 100000,
        "memory/slurm/memory.limit_in_bytes": 20 * GB,
        "memory/slurm/memory.usage_in_bytes": 15 * GB,
        "memory/slurm/memory.stat": stat(
            inactive_file=1, total_cache=7, total_active_file=2, total_inactive_file=4
        ),
        "memory/slurm/job/memory.limit_in_bytes": NO_LIMIT_V1,
        "memory/slurm/job/memory.usage_in_bytes": GB,
    }
    mounts = [unified, v1("cpuset"), v1("cpu,cpuacct"), v1("memory")]
    assert given(groups, mounts, files) == (6, 11)


def test_a_container_that_has_only_its_own_group_mounted(given):
    group, top = r"/pods/my\x2dpod", r"/pods/my\134x2dpod"
    files = {
        "cpu/cpu.cfs_quota_us": 200000,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/memory.limit_in_bytes": NO_LIMIT_V1,
        "memory/memory.usage_in_bytes": 3 * GB,
        "memory/memory.stat": stat(hierarchical_memory_limit=10, total_inactive_file=1),
    }
    groups = [f"2:memory:{group}", f"1:cpu:{group}"]
    assert given(groups, [v1("cpu", top), v1("memory", top)], files) == (2, 8)


@pytest.mark.parametrize(("group", "top"), [("/../other", "/"), ("/other", "/mine")])
def test_the_limit_of_a_group_that_the_process_is_outside_does_not_count(given, group, top):
    files = {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}
    assert given([f"1:cpu:{group}"], [v1("cpu", top)], files) == (64, 100)
