"""The base of every settings class, and the value types that they share."""

import difflib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator


def _whole(value: object) -> object:
    """YAML reads `5e5` as a float; take it for the whole number that it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, Field(ge=0, le=10**12), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]


def suggest(word: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known word, or lists them all."""
    spelt = {name.lower(): name for name in known}
    near = difflib.get_close_matches(str(word).lower(), spelt, n=1)
    if near:
        return f"Did you mean `{spelt[near[0]]}`?"
    return f"Choose from: {', '.join(spelt.values())}."


class Settings(BaseModel):
    """A frozen group of settings that refuses unknown keys and loose types."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, extra="forbid")

    @classmethod
    def names(cls) -> list[str]:
        """The keys as `params.yaml` spells them."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def pick(cls, values: Mapping[str, Any]) -> Self:
        """This group, out of a flat mapping that also holds others."""
        return cls.model_validate({key: values[key] for key in cls.names() if key in values})

    def plain(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        for key in values if isinstance(values, dict) else ():
            if key not in cls.names():
                raise ValueError(f"unknown key `{key}`. {suggest(key, cls.names())}")
        return values
