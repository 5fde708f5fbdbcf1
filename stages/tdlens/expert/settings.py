"""Rainbow's settings. `params.yaml` explains each key."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from tdlens.envs.per_game import on_game
from tdlens.envs.rewards import clips, on_atari_scale
from tdlens.envs.settings import own_game
from tdlens.settings import Count, NonNegative, Positive, Probability, Settings, Whole, suggest

DIVERGED = "The expert diverged: its numbers are no longer finite. Lower its `lr`."
ATARI_LIMIT = 10.0
"""Where Rainbow's atoms end, for rewards that are clipped to their sign."""


def _auto_or_positive(value: Any) -> Any:
    if value != "auto" and not (type(value) in (int, float) and 0 < value < math.inf):
        raise ValueError(f"it must be `auto` or a number above 0, not {value!r}.")
    return value


class Rainbow(Settings):
    network: Literal["paper", "nature", "small", "grid"]
    n_step: Count
    lr: Positive
    update_period: Count
    target_period: Count
    warmup: Count
    replay: Count
    steps: Count
    seed: Whole = 0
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
    evaluation_episodes: Count = 30
    evaluation_epsilon: Probability = 0.001

    @property
    def limit(self) -> float:
        """Where the atoms end. Until they are fitted to a game, they are Atari's."""
        return ATARI_LIMIT if self.value_limit == "auto" else self.value_limit

    def with_results(self, results: Mapping[str, Any]) -> Self:
        """With the atoms that a job fitted, if it did."""
        return self.model_copy(update={"value_limit": results.get("value_limit", self.value_limit)})

    @model_validator(mode="after")
    def _room_to_learn(self) -> Self:
        each = " for each of the `emulators`" * (self.emulators > 1)
        if self.warmup <= (least := self.n_step * self.emulators):
            raise ValueError(f"`warmup` must be above `n_step`{each} ({least}).")
        if self.steps <= self.warmup:
            raise ValueError(f"`steps` must be above `warmup` ({self.warmup}).")
        if self.replay < (least := (2 * self.n_step + 8) * self.emulators):
            raise ValueError(f"`replay` must be at least {least}, to hold an n-step return{each}.")
        if each and self.steps < least:
            raise ValueError(f"`steps` must be at least {least}, to hold an n-step return{each}.")
        return self


def resolve_expert(shared: Mapping[str, Any], sized: Mapping[str, Any] | None) -> Rainbow:
    """The `expert` section, then the recipe that a size names, then that size's own keys.

    A size with no expert still scores random play by the section's keys.
    """
    common = dict(shared)
    own = {"recipe": next(iter(shared["recipes"]))} if sized is None else dict(sized)
    recipes, name = common.pop("recipes"), own.pop("recipe", None)
    if not isinstance(name, str) or name not in recipes:
        raise ValueError(f"unknown `recipe` `{name}`. {suggest(name, recipes)}")
    return Rainbow.model_validate(common | recipes[name] | own)


def rainbow_of(params: Mapping[str, Any], size: str, game: str) -> Rainbow:
    """Its `value_limit` is still `auto` only where the job must fit the atoms."""
    rainbow = resolve_expert(params["expert"], on_game(params["sizes"][size], game)["expert"])
    if on_atari_scale(params, game):
        return rainbow.model_copy(update={"value_limit": rainbow.limit})
    return rainbow


def expert_clips(params: Mapping[str, Any], size: str, game: str) -> bool:
    """On Atari it always does. Elsewhere it learns the rewards that the size's runs learn."""
    if on_atari_scale(params, game):
        return True
    runs = params["learning"] | on_game(params["sizes"][size], game)["runs"]
    return clips(params, game, runs.get("clip_rewards", "auto"))


def unclipped_games(params: Mapping[str, Any], size: str) -> list[str]:
    """Those on which Rainbow is trained, and learns the rewards as they are."""
    games = dict.fromkeys(game for game, _ in experts_of(params, size).values())
    trained = (game for game in games if not own_game(params, game).expert)
    return [game for game in trained if not expert_clips(params, size, game)]


def expert_name(params: Mapping[str, Any], size: str, game: str, seed: int) -> str:
    """Of the job whose expert plays for this seed. A user's own expert is the same for all."""
    each = rainbow_of(params, size, game).per_seed
    return f"{game}-seed{seed}" if each and not own_game(params, game).expert else game


def baselines_of(params: Mapping[str, Any], size: str) -> dict[str, str]:
    """In a size with no expert, the job that scores random play on each game."""
    sized = params["sizes"][size]
    games = sized["games"] if sized["expert"] is None else ()
    return {f"{game}-random": game for game in games if not own_game(params, game).imported}


def experts_of(params: Mapping[str, Any], size: str) -> dict[str, tuple[str, int]]:
    """Each expert's job, with its game and what is added to `expert.seed` for it."""
    sized = params["sizes"][size]
    return {
        name: (game, 0 if name == game else seed)
        for game in sized["games"]
        if sized["expert"] is not None and not own_game(params, game).imported
        for seed in map(int, sized["seeds"])
        for name in [expert_name(params, size, game, seed)]
    }
