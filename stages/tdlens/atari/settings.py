"""The emulator's settings and the games' names."""

from functools import cache

from tdlens.settings import Count, Probability, Settings

SIDE = 84
"""Pixels along each side of a stored frame."""
HISTORY = 4
"""Frames in a state."""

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
