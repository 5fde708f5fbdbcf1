"""The RAM bytes that describe each game's state.

MsPacman, Seaquest and Breakout are from Anand et al. (2019); Asterix is from OCAtari.
"""

ANNOTATED: dict[str, list[int]] = {
    "MsPacman": [*range(6, 18), 19, 56, 119, 120, 123],
    "Seaquest": [*range(30, 34), 57, 58, 59, 62, *range(70, 75), 86, 87, 97, 102, 103],
    "Breakout": [*range(30), 72, 77, 84, 99, 101],
    "Asterix": [39, *range(41, 50), 83, 94, 95, 96],
}


def state_bytes(game: str) -> list[int]:
    """The annotated bytes of a game, or all 128 where it has none."""
    return ANNOTATED.get(game, list(range(128)))
