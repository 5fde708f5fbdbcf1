"""Holding the jobs of the active size to their limits.

A limit is on what a job would do, not on a key: a value that no job reads may be of any size.
"""

from collections.abc import Iterable, Iterator

from tdlens.envs.settings import rom_ids
from tdlens.fanout.machine import amount
from tdlens.params.games import own_game, place_of, rainbow_of, recording_of
from tdlens.params.reading import at
from tdlens.params.schema import Block, Params
from tdlens.params.studies import conditions
from tdlens.probes.declarations import Demand
from tdlens.runs.kinds import Dataset


def check_limits(params: Params, size: str, names: Iterable[str]) -> None:
    for where, demand in demands(params, size, names):
        if (count := demand.amount) > demand.most:
            sizes = {"memory": demand.memory, "disk": demand.disk}
            needs = " and ".join(f"{amount(count * n)} of {of}" for of, n in sizes.items() if n)
            with at(where):
                problem = f"{demand.what} must be at most {demand.most:,}, not {count:,}."
                raise ValueError(f"{problem} That would take about {needs}." if needs else problem)


def demands(params: Params, size: str, names: Iterable[str]) -> Iterator[tuple[str, Demand]]:
    """Those of a size's experts and of these studies, each with its place in the file."""
    sized = params.sizes[size]
    if not rom_ids().keys().isdisjoint(sized.games):
        # The emulator keeps it in 32 bits.
        yield "atari", Demand("`max_frames`", params.atari.max_frames, 2**31 - 1)
    for game in sized.games:
        for demand in _of_expert(params, size, game):
            yield f"sizes.{size}.{place_of(sized, game, 'expert')}", demand
    for where, block in blocks(params, size, names):
        for condition in conditions(params, size, block):
            for steps in {recording_of(params, size, game).steps for game in condition.games}:
                for demand in condition.typed.demands(Dataset(steps)):
                    yield where, demand


def blocks(params: Params, size: str, names: Iterable[str]) -> Iterator[tuple[str, Block]]:
    """The blocks of those of these studies that the size has, each with its place in the file."""
    for study in names:
        for place, block in enumerate(params.sizes[size].studies.get(study, ())):
            yield f"sizes.{size}.studies.{study}[{place}]", block


def _of_expert(params: Params, size: str, game: str) -> Iterator[Demand]:
    rainbow, own = rainbow_of(params, size, game), own_game(params, game)
    if own.imported:
        return
    yield Demand("`evaluation_episodes`", rainbow.evaluation_episodes, 10**8, 700)
    if params.sizes[size].expert is not None and not own.expert:
        yield Demand("`steps`", rainbow.steps, 10**10)
        yield Demand("`batch_size` × `n_step`", rainbow.batch_size * rainbow.n_step, 10**9, 50)
