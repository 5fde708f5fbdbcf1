"""How D* is recorded."""

from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from tdlens.envs.per_game import on_game
from tdlens.envs.unseen import unseen_of
from tdlens.settings import Count, Probability, Settings, Whole


class Recording(Settings):
    epsilon: Probability = 0.05
    steps: Count = 500_000
    held_out: Whole = 0
    """A job with any records those episodes, and not D*. `unseen_of` has a size's default."""
    emulators: Annotated[Count, Field(le=256)] = 1


def recording_of(params: Mapping[str, Any], size: str, game: str) -> Recording:
    sized = params["sizes"][size]
    own = on_game(sized, game)["rollouts"]
    return Recording.pick(params["rollouts"] | own | unseen_of(params, sized, game))
