"""The entries of `own_games` in `params.yaml`."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import AfterValidator, model_validator

from tdlens import plugins
from tdlens.atari.settings import Emulator
from tdlens.settings import Count, Settings


class OwnGame(Settings):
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
    """What `open_game` needs to know."""
    own = own_game(params, game)
    if own.environment:
        return {"game": game, "environment": own.environment, "max_steps": own.max_steps}
    return {"game": game} | Emulator.model_validate(params["atari"]).plain()
