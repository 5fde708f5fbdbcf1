"""How D* is recorded."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from tdlens.envs.per_game import on_game
from tdlens.settings import Count, Probability, Settings, Whole


class Recording(Settings):
    epsilon: Probability = 0.05
    steps: Count = 500_000
    held_out: Whole = 0
    emulators: Annotated[Count, Field(le=256)] = 1


def recording_of(params: Mapping[str, Any], size: str, game: str) -> Recording:
    own = on_game(params["sizes"][size], game)["rollouts"]
    return Recording.model_validate(params["rollouts"] | own)
