"""What Linux's control groups, of version 1 or 2, leave to this process.

Containers, systemd and Slurm set their limits there, on the process's own group or on any above
it. `root` is the folder that holds `proc` and `sys`. A file that cannot be read sets no limit.
"""

import os
import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath


def core_limits(root: Path) -> Iterator[int]:
    """For each CPU quota, the cores that it keeps fully busy, and at least one."""
    for group in _groups(root, "cpu"):
        quota, _, period = _read(group / "cpu.max").partition(" ")
        if not quota:
            quota, period = _read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")
        if quota.isdigit() and period.isdigit():  # Without a quota, it is `max` or -1.
            yield max(1, int(quota) // int(period))


def memory_left(root: Path) -> Iterator[int]:
    """For each memory limit, the bytes left under it once the kernel has dropped cached files."""
    for group in _groups(root, "memory"):
        stat = dict(re.findall(r"^(\w+) (\d+)$", _read(group / "memory.stat"), re.M))
        if used := _read(group / "memory.current"):
            # Above `memory.high` nothing is killed, but every process crawls.
            limits = [_read(group / "memory.max"), _read(group / "memory.high")]
            caches = ["active_file", "inactive_file"]
        else:
            used = _read(group / "memory.usage_in_bytes")
            # The second one also covers groups above a container's own, which it cannot see.
            limits = [
                _read(group / "memory.limit_in_bytes"),
                stat.get("hierarchical_memory_limit", ""),
            ]
            caches = ["total_active_file", "total_inactive_file"]
        # `file` and `cache` would include shared memory, which cannot be dropped.
        held = max(0, int(used or 0) - sum(int(stat.get(name, 0)) for name in caches))
        yield from (max(0, int(limit) - held) for limit in limits if limit.isdigit())


def _groups(root: Path, controller: str) -> Iterator[Path]:
    """The folders of this process's group for a controller, and of those above it."""
    lines = re.findall(r"^\d+:([^:]*):(.*)$", _read(root / "proc/self/cgroup"), re.M)
    paths = {name: PurePosixPath(path) for names, path in lines for name in names.split(",")}
    # Version 1 names its controllers. Version 2 has the rest, under the empty name.
    name = controller if controller in paths else ""
    for top, folder in _mounts(root, name):
        if name in paths and paths[name].is_relative_to(top):
            below = paths[name].relative_to(top)
            if ".." not in below.parts:
                yield from (folder / path for path in (below, *below.parents))


def _mounts(root: Path, name: str) -> Iterator[tuple[str, Path]]:
    """Each mount of a hierarchy: the group at its top, and its folder."""
    pattern = r"^\S+ \S+ \S+ (\S+) /(\S*) .* - (cgroup2?) \S* (\S+)$"
    for top, at, kind, options in re.findall(pattern, _read(root / "proc/self/mountinfo"), re.M):
        if name in (options.split(",") if kind == "cgroup" else [""]):
            yield _unescape(top), root / _unescape(at)


def _unescape(path: str) -> str:
    """`mountinfo` writes spaces and backslashes in octal."""
    return re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), path)


def _read(path: Path) -> str:
    try:
        return os.fsdecode(path.read_bytes()).strip()
    except OSError:
        return ""
