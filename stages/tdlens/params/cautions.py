"""Settings that are valid, but give numbers that are easily misread."""

from tdlens.learning.settings import SUPERVISED
from tdlens.params.games import expert_clips, own_game, rainbow_of
from tdlens.params.schema import Params
from tdlens.params.studies import expand
from tdlens.runs.kinds import OfflineRun
from tdlens.settings import Values


def _learnt_by_rainbow(params: Params, size: str) -> dict[str, Values]:
    """For each game, the settings that its expert's values are defined by."""
    games = params.sizes[size].games
    return {
        game: {"gamma": rainbow_of(params, size, game).gamma}
        | {"clip_rewards": expert_clips(params, size, game)}
        for game in games
        if not ((own := own_game(params, game)).expert or own.imported)
    }


def unlike_the_expert(params: Params, size: str) -> str:
    """A warning if some runs are set to mix Rainbow's values with another γ or other rewards."""
    experts = _learnt_by_rainbow(params, size)
    for study in params.studies:
        for run in expand(params, size, study):
            typed = run.settings
            if not isinstance(typed, OfflineRun) or typed.learning.objective not in SUPERVISED:
                continue
            for key, value in experts.get(run.game, {}).items():
                if getattr(typed.learning, key) != value:
                    return (
                        f"On {run.game}, Rainbow learns with `{key}: {str(value).lower()}`, but "
                        f"supervised runs of `{study}` do not. Their `td` scoring, and `td_star`, "
                        f"mix the two. Give both the same `{key}`."
                    )
    return ""
