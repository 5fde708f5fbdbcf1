"""The settings of each kind of environment, and the games' names."""

import math
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal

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

MINATAR = "MinAtar/"
"""What MinAtar's Gymnasium ids start with."""
MINATAR_GAMES = {
    f"MinAtar{name}": f"{MINATAR}{name}-v1"
    for name in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")
}
"""Games that need no entry in `own_games`. Version 1 has each game's minimal action set."""

MAX_STEPS = 27_000
FrameKind = Literal["auto", "picture", "grid", "vector"]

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
    max_steps: Count = MAX_STEPS
    max_steps_given: bool = False
    """Tells a `max_steps` that was set to its default from one that was left out."""
    observations: FrameKind = "auto"
    remake: bool = True

    @property
    def has_own_limit(self) -> bool:
        """Whether `max_steps` replaces the time limit that an id is registered with."""
        return self.max_steps != MAX_STEPS or self.max_steps_given

    @property
    def is_from_package(self) -> bool:
        """Whether its id names a package or a namespace."""
        name = self.environment or ""
        return plugins.is_id(name) if plugins.is_plugin(name) else "/" in name


class Maze(Settings):
    maze_side: Annotated[Count, Field(ge=3, le=48)] = 16
    maze_walls: Annotated[float, Field(ge=0, le=0.4)] = 0.2
    maze_noise: Probability = 0.05
    maze_limit: Count = 100
    maze_steps: Count = 20_000


class OwnGame(Settings):
    """An entry of `own_games`."""

    environment: str | None = None
    max_steps: Count = MAX_STEPS
    observations: FrameKind = "auto"
    remake: bool = True
    expert: Annotated[str, AfterValidator(plugins.one_of(()))] | None = None
    imported: bool = False

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.imported and (self.environment or self.expert):
            raise ValueError("an `imported` game takes no `environment` or `expert`.")
        if not self.environment and (keys := self.model_fields_set & {"observations", "remake"}):
            raise ValueError(f"`{min(keys)}` goes with an `environment`.")
        if plugins.is_plugin(self.environment):
            plugins.parse(str(self.environment))
        return self


def own_game(params: Mapping[str, Any], game: str) -> OwnGame:
    entry = params["own_games"].get(game, {})
    if game in MINATAR_GAMES and not entry.get("imported"):
        entry = {"environment": MINATAR_GAMES[game]} | entry
    return OwnGame.model_validate(entry)


def is_own(params: Mapping[str, Any], game: str) -> bool:
    """Whether it is anything but an Atari game with Rainbow as its expert."""
    return game in params["own_games"] or game in MINATAR_GAMES


def environment_settings(params: Mapping[str, Any], game: str) -> dict[str, Any]:
    """The keys of `Game` that matter for this game."""
    own = own_game(params, game)
    if not (name := own.environment):
        return {"game": game} | Emulator.model_validate(params["atari"]).plain()
    settings = {"game": game, "environment": name, "max_steps": own.max_steps}
    registered = plugins.is_id(name) or not plugins.is_plugin(name)
    if registered and own.max_steps == MAX_STEPS and "max_steps" in own.model_fields_set:
        settings["max_steps_given"] = True
    return settings | own.model_dump(include={"observations", "remake"})


def frame_bytes(frame: tuple[int, ...]) -> int:
    """In memory. A picture has two axes, and holds bytes; grids and vectors are held as floats."""
    return math.prod(frame) * (1 if len(frame) == 2 else 4)
