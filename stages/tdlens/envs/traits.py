"""Facts about a game that its settings do not show, for corrections of results to select by."""

from collections.abc import Mapping
from typing import Any

from tdlens import plugins
from tdlens.envs.settings import MINATAR, Game


def game_traits(settings: Mapping[str, Any]) -> dict[str, bool]:
    """An environment is opened only if a job of results version 1 could have had these settings."""
    game = Game.pick(settings)
    name = game.environment or ""
    refused = plugins.is_id(name) or name.startswith(MINATAR)
    if not name or refused or game.observations != "auto" or not game.remake:
        return {}
    from tdlens.envs.quirks import differs_from_version1

    return {"misplayed": True} if differs_from_version1(game) else {}
