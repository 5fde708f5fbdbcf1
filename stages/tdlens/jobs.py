"""What every kind of job declares: where it starts, and what it costs."""

from typing import NamedTuple

EPISODE_STEPS = 600
"""Assumed, since an episode's length is unknown until it is played."""


class Kind(NamedTuple):
    """A kind of job."""

    name: str
    entry: str
    """A module whose `run(settings, workspace)` gives the record's results."""


class Cost(NamedTuple):
    memory: int = 0
    """Bytes of data that a job holds, beyond what any worker needs."""
    shared_memory: int = 0
    """Bytes that it shares with every job on the same inputs."""
    disk: int = 0
    """Bytes that it leaves."""
    work: float = 1
    """Roughly, in updates of the `small` network. It only orders jobs and weighs their progress."""
