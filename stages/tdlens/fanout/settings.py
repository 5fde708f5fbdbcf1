"""Where and how jobs run. None of this enters a job's key."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from tdlens.settings import Count, NonNegative, Settings, Whole


def _auto(value: object) -> object:
    if isinstance(value, str) and value != "auto":
        raise ValueError(f"`{value}` is not a number of workers. Write a whole number, or `auto`.")
    return None if value == "auto" else value


class Slurm(Settings):
    partition: str = ""
    minutes: Annotated[Count, Field(ge=5)] = 240
    gpus: Whole = 0
    cores: Count = 4
    runs_per_job: Count = 4
    max_queued: Count = 1000
    options: dict[str, str | int | bool] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _name_is_ours(self) -> Self:
        if self.options.keys() & {"job-name", "job_name"}:
            raise ValueError("tdlens finds its jobs by their name. Remove it from `options`.")
        return self


class Execution(Settings):
    backend: Literal["local", "slurm"] = "local"
    workers: Annotated[Count | None, BeforeValidator(_auto)] = None
    device: Literal["cpu", "cuda"] = "cpu"
    checkpoint_seconds: NonNegative = 30.0
    runs_per_gpu: Count = 4
    slurm: Slurm = Slurm()

    @model_validator(mode="after")
    def _gpus_are_used(self) -> Self:
        if self.backend == "slurm" and (self.device == "cuda") != (self.slurm.gpus > 0):
            raise ValueError("`slurm.gpus` must be 1 or more with `device: cuda`, and 0 without.")
        return self
