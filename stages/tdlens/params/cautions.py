"""Settings that are valid, but give numbers that are easily misread."""

from collections.abc import Mapping
from typing import Any

from tdlens.envs.settings import own_game
from tdlens.expert.settings import rainbow_of
from tdlens.learning.settings import SUPERVISED
from tdlens.runs.kinds import OfflineRun
from tdlens.runs.studies import expand


def unlike_the_expert(params: Mapping[str, Any], size: str) -> str:
    """A warning if some runs mix Rainbow's values with rewards or a γ that it did not learn."""
    gammas = {game: rainbow_of(params, size, game).gamma for game in params["sizes"][size]["games"]}
    for study in params["studies"]:
        for run in expand(params, size, study):
            typed = run.condition.typed
            if not isinstance(typed, OfflineRun) or typed.learning.objective not in SUPERVISED:
                continue
            gamma = gammas[run.game]
            own, alike = own_game(params, run.game), typed.learning.gamma == gamma
            if not (own.expert or own.imported or (alike and typed.learning.clip_rewards)):
                return (
                    f"Rainbow learns clipped rewards at γ = {gamma}, but supervised runs of "
                    f"`{study}` do not. Their `td` scoring, and `td_star`, mix the two. Match "
                    "`learning.gamma` to `expert.gamma`, and keep `clip_rewards`."
                )
    return ""
