"""How D* is recorded."""

from typing import Annotated

from pydantic import Field

from tdlens.settings import Count, Probability, Settings, Whole


class Recording(Settings):
    epsilon: Probability = 0.05
    steps: Count = 500_000
    held_out: Whole = 0
    emulators: Annotated[Count, Field(le=256)] = 1
