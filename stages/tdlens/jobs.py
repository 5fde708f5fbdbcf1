"""What every kind of job declares: where it starts, what it is told, and what it costs."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from typing_extensions import Self

from tdlens import plugins
from tdlens.settings import Settings, Values

EPISODE_STEPS = 600
"""Assumed, since an episode's length is unknown until it is played."""


class Kind(NamedTuple):
    """A kind of job."""

    name: str
    entry: str
    """A module whose `run(settings, workspace)` gives the record's results."""


class JobSettings(ABC):
    """All that a job is told. Planning makes one, and the worker gets that very object."""

    kind: ClassVar[Kind]
    if TYPE_CHECKING:  # A field or a property, as suits each kind.

        @property
        def game(self) -> str: ...

        @property
        def seed(self) -> int: ...

    @abstractmethod
    def plain(self) -> Values:
        """For its key and its record: every setting that can affect the job, and no other."""

    @classmethod
    @abstractmethod
    def parse(cls, values: Values) -> Self:
        """The inverse of `plain`. A missing key takes its default."""

    @classmethod
    @abstractmethod
    def groups(cls) -> dict[str, type[Settings]]:
        """The classes that define its settings, by the attribute that holds each."""

    def plugin_modules(self) -> tuple[str, ...]:
        return tuple(plugins.parse(path)[0] for path in plugins.named_in(self.plain()))


class Cost(NamedTuple):
    memory: int = 0
    """Bytes of data that a job holds, beyond what any worker needs."""
    shared_memory: int = 0
    """Bytes that it shares with every job on the same inputs."""
    disk: int = 0
    """Bytes that it leaves."""
    work: float = 1
    """Roughly, in updates of the `small` network. It only orders jobs and weighs their progress."""
