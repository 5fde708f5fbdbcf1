"""The settings of one game in one size: the sections, then the size, then its `per_game`."""

from tdlens import plugins
from tdlens.envs.rewards import clips, on_atari_scale
from tdlens.envs.settings import MAX_STEPS, MINATAR_GAMES, Game, OwnGame, covers
from tdlens.expert.settings import Rainbow
from tdlens.params.schema import GROUPS, SECTIONS, Params, PerGame, Size
from tdlens.rollouts.settings import Recording
from tdlens.runs.settings import Unseen
from tdlens.settings import Values, suggest

_HELD_OUT = 3000
"""Foresight's bound, 4/√steps, is down to its floor of 0.1 from 1,600 steps on."""


def _entries(size: Size, game: str) -> dict[str, PerGame]:
    """Those of `per_game` that apply to a game: its kind's, and then its own."""
    names = [name for name in size.per_game if covers(name, game)]
    return {name: size.per_game[name] for name in sorted(names, key=lambda name: name == game)}


def on_game(size: Size, game: str) -> Size:
    """The size, with the game's entries merged over its `expert`, `rollouts` and `runs`.

    An `expert` that names a recipe starts afresh, since the size's keys tune another recipe.
    """
    for entry in _entries(size, game).values():
        for section, own in entry.written().items():
            merged = own if "recipe" in own else (getattr(size, section) or {}) | own
            size = size.but(**{section: merged})
    return size


def place_of(size: Size, game: str, section: str, key: str | None = None) -> str:
    """Where in a size a game's section, or one key of it, was last set."""
    for name, entry in reversed(_entries(size, game).items()):
        if section in entry.model_fields_set and (key is None or key in getattr(entry, section)):
            return f"per_game.{name}.{section}"
    return section


def own_game(params: Params, game: str) -> OwnGame:
    own = params.own_games.get(game, OwnGame())
    if game in MINATAR_GAMES and not (own.imported or own.environment):
        return own.but(environment=MINATAR_GAMES[game])
    return own


def is_own(params: Params, game: str) -> bool:
    """Whether it is anything but an Atari game with Rainbow as its expert."""
    return game in params.own_games or game in MINATAR_GAMES


def environment_of(params: Params, game: str) -> Game:
    own = own_game(params, game)
    if not (name := own.environment):
        return Game(game=game, **params.atari.plain())
    registered = plugins.is_id(name) or not plugins.is_plugin(name)
    given = registered and own.max_steps == MAX_STEPS and "max_steps" in own.model_fields_set
    shared = own.model_dump(exclude={"expert", "imported"})
    return Game(game=game, max_steps_given=given, **shared)


def defaults(params: Params, size: str, game: str = "") -> Values:
    """The settings of a run whose block changes nothing; without a game, the size's own."""
    values = {k: v for section in SECTIONS for k, v in getattr(params, section).written().items()}
    values |= on_game(params.sizes[size], game).runs
    resolved = {k: v for group in GROUPS for k, v in group.pick(values).plain().items()}
    return resolved | params.atari.plain()


def recording_of(params: Params, size: str, game: str) -> Recording:
    return Recording.pick({"held_out": _HELD_OUT} | _rollouts(params, size, game))


def unseen_of(params: Params, size: str, game: str) -> Unseen:
    """Only the default number of held-out steps gives way to a small imported dataset."""
    fits = own_game(params, game).imported and "held_out" not in _rollouts(params, size, game)
    return Unseen(held_out=recording_of(params, size, game).held_out, held_out_fits=fits)


def _rollouts(params: Params, size: str, game: str) -> Values:
    return params.rollouts.written() | on_game(params.sizes[size], game).rollouts


def resolve_expert(shared: Values, sized: Values | None) -> Rainbow:
    """The `expert` section, then the recipe that a size names, then that size's own keys.

    A size with no expert still scores random play by the section's keys.
    """
    common = dict(shared)
    own = {"recipe": next(iter(shared["recipes"]))} if sized is None else dict(sized)
    recipes, name = common.pop("recipes"), own.pop("recipe", None)
    if not isinstance(name, str) or name not in recipes:
        raise ValueError(f"unknown `recipe` `{name}`. {suggest(name, recipes)}")
    return Rainbow.model_validate(common | recipes[name] | own)


def rainbow_of(params: Params, size: str, game: str) -> Rainbow:
    """Its `value_limit` is still `auto` only where the job must fit the atoms."""
    rainbow = resolve_expert(params.expert, on_game(params.sizes[size], game).expert)
    if on_atari_scale(own_game(params, game)):
        return rainbow.but(value_limit=rainbow.limit)
    return rainbow


def expert_clips(params: Params, size: str, game: str) -> bool:
    """On Atari it always does. Elsewhere it learns the rewards that the size's runs learn."""
    own, runs = own_game(params, game), on_game(params.sizes[size], game).runs
    return on_atari_scale(own) or clips(own, runs.get("clip_rewards", params.learning.clip_rewards))


def unclipped_games(params: Params, size: str) -> list[str]:
    """Those on which Rainbow is trained, and learns the rewards as they are."""
    games = dict.fromkeys(game for game, _ in experts_of(params, size).values())
    trained = (game for game in games if not own_game(params, game).expert)
    return [game for game in trained if not expert_clips(params, size, game)]


def expert_name(params: Params, size: str, game: str, seed: int) -> str:
    """Of the job whose expert plays for this seed. A user's own expert is the same for all."""
    each = rainbow_of(params, size, game).per_seed
    return f"{game}-seed{seed}" if each and not own_game(params, game).expert else game


def baselines_of(params: Params, size: str) -> dict[str, str]:
    """In a size with no expert, the job that scores random play on each game."""
    sized = params.sizes[size]
    games = sized.games if sized.expert is None else ()
    return {f"{game}-random": game for game in games if not own_game(params, game).imported}


def experts_of(params: Params, size: str) -> dict[str, tuple[str, int]]:
    """Each expert's job, with its game and what is added to `expert.seed` for it."""
    sized = params.sizes[size]
    return {
        name: (game, 0 if name == game else seed)
        for game in sized.games
        if sized.expert is not None and not own_game(params, game).imported
        for seed in sized.seeds
        for name in [expert_name(params, size, game, seed)]
    }
