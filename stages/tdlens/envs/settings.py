"""The settings of each kind of environment, and the games' names."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any

from pydantic import AfterValidator, Field, model_validator
from typing_extensions import Self

from tdlens import plugins
from tdlens.settings import Count, Probability, Settings

SIDE = 84
"""Pixels along each side of a stored frame."""
HISTORY = 4
"""Frames in a state."""

MAZE = "Gridworld"
"""The `game` of gridworld and theory runs."""

_TWO_PLAYER = {"combat", "joust", "maze_craze", "warlords"}


@cache
def rom_ids() -> dict[str, str]:
    """Each one-player game (`MsPacman`) with its ROM's id (`ms_pacman`)."""
    from ale_py import roms

    ids = sorted(set(roms.get_all_rom_ids()) - _TWO_PLAYER)
    return {rom.title().replace("_", ""): rom for rom in ids}


class Emulator(Settings):
    sticky: Probability = 0.25
    frame_skip: Count = 4
    max_frames: Count = 108_000


class Game(Emulator):
    """How to open a game: the Atari game of this name, unless it has an `environment`."""

    game: str = ""
    environment: str | None = None
    max_steps: Count = 27_000


class Maze(Settings):
    maze_side: Annotated[Count, Field(ge=3, le=48)] = 16
    maze_walls: Annotated[float, Field(ge=0, le=0.4)] = 0.2
    maze_noise: Probability = 0.05
    maze_limit: Count = 100
    maze_steps: Count = 20_000


class OwnGame(Settings):
    """An entry of `own_games`."""

    environment: str | None = None
    max_steps: Count = 27_000
    expert: Annotated[str, AfterValidator(plugins.one_of(()))] | None = None
    imported: bool = False

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.imported and (self.environment or self.expert):
            raise ValueError("an `imported` game takes no `environment` or `expert`.")
        if plugins.is_plugin(self.environment):
            plugins.parse(str(self.environment))
        return self


def own_game(params: Mapping[str, Any], game: str) -> OwnGame:
    return OwnGame.model_validate(params["own_games"].get(game, {}))


def environment_settings(params: Mapping[str, Any], game: str) -> dict[str, Any]:
    """The keys of `Game` that matter for this game."""
    own = own_game(params, game)
    if own.environment:
        return {"game": game, "environment": own.environment, "max_steps": own.max_steps}
    return {"game": game} | Emulator.model_validate(params["atari"]).plain()
