"""The base of every settings class, the value types that they share, and their messages."""

import difflib
import re
import reprlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from typing_extensions import Self

from tdlens.errors import UserError


def _whole(value: object) -> object:
    """YAML reads `5e5` as a float; take it for the whole number that it is."""
    return int(value) if isinstance(value, float) and value.is_integer() else value


Whole = Annotated[int, Field(ge=0, le=10**12), BeforeValidator(_whole)]
Count = Annotated[int, Field(ge=1, le=10**12), BeforeValidator(_whole)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Probability = Annotated[float, Field(ge=0, le=1)]
BelowOne = Annotated[float, Field(ge=0, lt=1)]

Values = dict[str, Any]
"""Settings by their keys in `params.yaml`: as they were written, or as a record holds them."""

NAME = r"^[A-Za-z][A-Za-z0-9_]{0,63}$"
NUMBER_RULE = "Write a number without commas or spaces, as `1500`, `1_500` or `0.5`."


def suggest(word: object, known: Iterable[str], otherwise: str | None = None) -> str:
    """A sentence that offers the nearest known word. Without one, `otherwise` or a list of all."""
    spelt = {name.lower(): name for name in known}
    near = difflib.get_close_matches(str(word).lower(), spelt, n=1)
    if near:
        return f"Did you mean `{spelt[near[0]]}`?"
    return f"Choose from: {', '.join(spelt.values())}." if otherwise is None else otherwise


class Settings(BaseModel):
    """A frozen group of settings that refuses unknown keys and loose types."""

    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False, extra="forbid")

    @classmethod
    def names(cls) -> list[str]:
        """The keys as `params.yaml` spells them."""
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def pick(cls, values: Values) -> Self:
        """This group, out of a flat mapping that also holds others."""
        return cls.model_validate({key: values[key] for key in cls.names() if key in values})

    @classmethod
    def defaults(cls) -> Values:
        fields = zip(cls.names(), cls.model_fields.values(), strict=True)
        optional = ((key, field) for key, field in fields if not field.is_required())
        return {key: field.get_default(call_default_factory=True) for key, field in optional}

    def plain(self) -> Values:
        return self.model_dump(by_alias=True)

    def but(self, **changes: Any) -> Self:
        """A copy with other values, which are not checked."""
        return self.model_copy(update=changes)

    def written(self) -> Values:
        """Only the keys that were given."""
        return self.model_dump(by_alias=True, exclude_unset=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, values: Any) -> Any:
        if isinstance(values, dict) and cls.model_config["extra"] == "forbid":
            known = cls.names()
            if unknown := [key for key in values if key not in known]:
                raise ValueError(f"unknown key `{unknown[0]}`. {suggest(unknown[0], known)}")
        return values


@contextmanager
def explained(origin: str, where: str = "") -> Iterator[None]:
    """Turn a failed check into one message that names the key."""
    try:
        yield
    except ValidationError as failure:
        error = failure.errors()[0]
        path = [part for part in error["loc"] if part != "[key]"]
        where += "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path)
        given = reprlib.repr(error["input"])
        if error["type"] == "value_error":
            problem = str(error["ctx"]["error"])
        elif error["type"] == "missing":
            problem = "this key is missing. Add it."
        elif error["type"] in ("model_type", "dict_type"):
            problem = f"it must hold `key: value` lines, not {given}."
        else:
            wanted = error["msg"].replace("Input should", "it must", 1)
            problem = f"{wanted}, not {given}."
            if error["type"] in ("int_type", "float_type") and re.match(r"'\d+[, ]", given):
                problem += f" {NUMBER_RULE}"
    except ValueError as mistake:
        problem = str(mistake)
    else:
        return
    raise UserError(": ".join(filter(None, [origin, where.strip("."), problem])))
