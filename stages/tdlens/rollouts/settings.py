"""How D* is recorded."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field
from typing_extensions import Self

from tdlens.envs.settings import Game
from tdlens.jobs import JobSettings, Kind
from tdlens.settings import Count, Probability, Settings, Values, Whole


class Recording(Settings):
    epsilon: Probability = 0.05
    steps: Count = 500_000
    held_out: Whole = 0
    """A job with any records those episodes, and not D*. `unseen_of` has a size's default."""
    emulators: Annotated[Count, Field(le=256)] = 1


@dataclass(frozen=True)
class RolloutSettings(JobSettings):
    kind = Kind("rollout", "tdlens.rollouts.job")

    environment: Game
    recording: Recording
    seed: int = 0
    expert: str | None = None
    """A user's own. Without it, the job has a trained Rainbow as its input."""

    @property
    def game(self) -> str:
        return self.environment.game

    def plain(self) -> Values:
        values = self.environment.relevant() | self.recording.plain() | {"seed": self.seed}
        return values | {"expert": self.expert} if self.expert else values

    @classmethod
    def parse(cls, values: Values) -> Self:
        return cls(Game.pick(values), Recording.pick(values), values["seed"], values.get("expert"))

    @classmethod
    def groups(cls) -> dict[str, type[Settings]]:
        return {"environment": Game, "recording": Recording}
