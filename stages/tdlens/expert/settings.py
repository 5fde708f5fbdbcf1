"""Rainbow's settings. `params.yaml` explains each key."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from tdlens.envs.settings import Game
from tdlens.jobs import JobSettings, Kind
from tdlens.settings import (
    Count,
    NonNegative,
    Positive,
    Probability,
    Settings,
    Values,
    Whole,
)

DIVERGED = "The expert diverged: its numbers are no longer finite. Lower its `lr`."
ATARI_LIMIT = 10.0
"""Where Rainbow's atoms end, for rewards that are clipped to their sign."""


def _auto_or_positive(value: Any) -> Any:
    if value != "auto" and not (type(value) in (int, float) and 0 < value < math.inf):
        raise ValueError(f"it must be `auto` or a number above 0, not {value!r}.")
    return value


class Scoring(Settings):
    """How an expert and random play are scored."""

    seed: Whole = 0
    evaluation_episodes: Count = 30
    evaluation_epsilon: Probability = 0.001


class Rainbow(Scoring):
    network: Literal["paper", "nature", "small", "grid"]
    n_step: Count
    lr: Positive
    update_period: Count
    target_period: Count
    warmup: Count
    replay: Count
    steps: Count
    per_seed: bool = False
    emulators: Annotated[Count, Field(le=256)] = 1
    gamma: Probability = 0.99
    batch_size: Annotated[Count, Field(le=4096)] = 32
    atoms: Annotated[Count, Field(ge=2, le=1001)] = 51
    value_limit: Annotated[Positive | Literal["auto"], BeforeValidator(_auto_or_positive)] = "auto"
    noise: NonNegative = 0.1
    priority_exponent: Probability = 0.5
    importance_start: Probability = 0.4
    max_gradient_norm: Positive = 10.0
    adam_eps: Positive = 1.5e-4

    @property
    def limit(self) -> float:
        """Where the atoms end. Until they are fitted to a game, they are Atari's."""
        return ATARI_LIMIT if self.value_limit == "auto" else self.value_limit

    def with_results(self, results: Values) -> Self:
        """With the atoms that a job fitted, if it did."""
        return self.model_copy(update={"value_limit": results.get("value_limit", self.value_limit)})

    @model_validator(mode="after")
    def _room_to_learn(self) -> Self:
        each = " for each of the `emulators`" if self.emulators > 1 else ""
        if self.warmup <= (least := self.n_step * self.emulators):
            raise ValueError(f"`warmup` must be above `n_step`{each} ({least}).")
        if self.steps <= self.warmup:
            raise ValueError(f"`steps` must be above `warmup` ({self.warmup}).")
        if self.replay < (least := (2 * self.n_step + 8) * self.emulators):
            raise ValueError(f"`replay` must be at least {least}, to hold an n-step return{each}.")
        if each and self.steps < least:
            raise ValueError(f"`steps` must be at least {least}, to hold an n-step return{each}.")
        return self


@dataclass(frozen=True)
class ExpertSettings(JobSettings):
    """A job that scores random play, and beside it a Rainbow that it trains or a user's expert."""

    kind = Kind("expert", "tdlens.expert.job")

    environment: Game
    scoring: Scoring
    rainbow: Rainbow | None = None
    raw_rewards: bool = False
    """Whether Rainbow clips none."""
    expert: str | None = None

    @property
    def game(self) -> str:
        return self.environment.game

    @property
    def seed(self) -> int:
        return self.scoring.seed

    def plain(self) -> Values:
        values = self.environment.relevant() | self.scoring.plain()
        if self.rainbow:
            training = self.rainbow.model_dump(exclude={"per_seed"})
            return values | training | {"raw_rewards": self.raw_rewards}
        return values | ({"expert": self.expert} if self.expert else {"random_only": True})

    @classmethod
    def parse(cls, values: Values) -> Self:
        game, scoring = Game.pick(values), Scoring.pick(values)
        if "expert" in values or "random_only" in values:
            return cls(game, scoring, expert=values.get("expert"))
        return cls(game, scoring, Rainbow.pick(values), values.get("raw_rewards", False))

    @classmethod
    def groups(cls) -> dict[str, type[Settings]]:
        return {"environment": Game, "scoring": Scoring, "rainbow": Rainbow}
