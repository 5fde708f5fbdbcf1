"""Where and how jobs run. None of this enters a job's key."""

from typing import Annotated, Literal

from pydantic import BeforeValidator

from tdlens.settings import Count, NonNegative, Settings


def _auto(value: object) -> object:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"`{value}` is not a number of workers. Write a whole number, or `auto`.")
    return None if value == "auto" else value


class Execution(Settings):
    backend: Literal["local"] = "local"
    workers: Annotated[Count | None, BeforeValidator(_auto)] = None
    device: Literal["cpu", "cuda"] = "cpu"
    checkpoint_seconds: NonNegative = 30.0
