"""The counts that a job's memory or time grows with, and the most that each may be.

A limit is on what a job would do, not on a key: a value that no job reads may be of any size.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tdlens.atari.settings import Emulator, rom_ids
from tdlens.expert.settings import resolve_expert
from tdlens.fanout.machine import amount
from tdlens.games.settings import own_game
from tdlens.params.reading import at
from tdlens.rollouts.settings import Recording
from tdlens.runs import studies
from tdlens.runs.settings import Online


@dataclass(frozen=True)
class Demand:
    what: str
    count: int
    most: int
    memory: int = 0
    """Bytes for each one counted, roughly."""
    disk: int = 0


def check_limits(params: Mapping[str, Any], size: str, names: Iterable[str]) -> None:
    for where, demand in demands(params, size, names):
        if (count := demand.count) > demand.most:
            sizes = {"memory": demand.memory, "disk": demand.disk}
            needs = " and ".join(f"{amount(count * n)} of {of}" for of, n in sizes.items() if n)
            with at(where):
                raise ValueError(
                    f"{demand.what} must be at most {demand.most:,}, not {count:,}."
                    + f" That would take about {needs}." * bool(needs)
                )


def demands(
    params: Mapping[str, Any], size: str, names: Iterable[str]
) -> Iterator[tuple[str, Demand]]:
    """Those of a size's experts and of these studies, each with its place in the file."""
    sized, base = params["sizes"][size], studies.defaults(params, size)
    if not rom_ids().keys().isdisjoint(sized["games"]):
        # The emulator keeps it in 32 bits.
        yield "atari", Demand("`max_frames`", Emulator.pick(params["atari"]).max_frames, 2**31 - 1)
    for demand in _of_experts(params, sized):
        yield f"sizes.{size}.expert", demand
    steps = Recording.model_validate(params["rollouts"] | sized["rollouts"]).steps
    for where, block in blocks(params, size, names):
        if has_runs(block, sized["games"]):
            for condition in studies.conditions(block, base):
                for demand in _of_run(condition.source, condition.values, steps):
                    yield where, demand


def blocks(
    params: Mapping[str, Any], size: str, names: Iterable[str]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The blocks of those of these studies that the size has, each with its place in the file."""
    for study in names:
        for place, block in enumerate(params["sizes"][size]["studies"].get(study, ())):
            yield f"sizes.{size}.studies.{study}[{place}]", block


def has_runs(block: Mapping[str, Any], games: list[str]) -> bool:
    scope = studies.Scope.pick(block)
    plays = scope.source in ("offline", "online")
    return not plays or scope.games is None or not set(games).isdisjoint(scope.games)


def _of_experts(params: Mapping[str, Any], sized: Mapping[str, Any]) -> Iterator[Demand]:
    rainbow = resolve_expert(params["expert"], sized["expert"])
    played = [own for game in sized["games"] if not (own := own_game(params, game)).imported]
    if played:
        yield Demand("`evaluation_episodes`", rainbow.evaluation_episodes, 10**8, 700)
    if not all(own.expert for own in played):
        yield Demand("`steps`", rainbow.steps, 10**10)
        yield Demand("`batch_size` × `n_step`", rainbow.batch_size * rainbow.n_step, 10**9, 50)


def _of_run(source: str, values: Mapping[str, Any], rollout_steps: int) -> Iterator[Demand]:
    if source == "theory":
        rounds = values["theory_iterations"]
        yield Demand("`theory_iterations`", rounds, 10**8, 1500)
        descents = rounds * values["linear_steps"]
        yield Demand("`theory_iterations` × `linear_steps`", descents, 10**11)
    elif source == "online":
        online = Online.pick(values)
        yield Demand("`steps`", online.steps, 10**10)
        yield Demand("`evaluations`", online.evaluations, 10**9)
        times = min(online.evaluations, online.steps - online.warmup)
        episodes = times * online.evaluation_episodes
        yield Demand("`evaluations` × `evaluation_episodes`", episodes, 10**8, 300)
        updates = online.updates_by(online.steps)
        yield from _of_training(values, updates, "(`steps` − `warmup`) × `updates_per_step`")
    else:
        if source == "gridworld":
            yield Demand("`maze_steps`", values["maze_steps"], 10**9, 300)
        elif "classes" in values:
            logits = values["classes"] * (values["dataset_steps"] or rollout_steps)
            yield Demand("`classes` × the steps of the dataset", logits, 10**11, 8)
        yield from _of_training(values, values["updates"], "`updates`")


def _of_training(values: Mapping[str, Any], updates: int, total: str) -> Iterator[Demand]:
    """`total` says how the number of updates follows from the settings."""
    offsets, batch = 2 * values["window"] + 1, values["batch_size"]
    if period := values["gain_period"]:
        # Each makes six rows of the gain table, and a table holds fewer than 2³² rows.
        cells = -(-updates // period) * (offsets + 1)
        yield Demand(f"{total} / `gain_period` × (2 × `window` + 2)", cells, 7 * 10**8, 300, 40)
        outputs = batch * (offsets + values["baseline_samples"]) * values.get("classes", 1)
        scene = "`batch_size` × (2 × `window` + 1 + `baseline_samples`)"
        yield Demand(scene + " × `classes`" * ("classes" in values), outputs, 10**10, 20)
        waiting = min(values["lasting_lag"], updates) // period * batch
        yield Demand("`lasting_lag` / `gain_period` × `batch_size`", waiting, 10**9, 250)
    if period := values["distance_period"]:
        yield Demand(f"{total} / `distance_period`", updates // period, 10**9, 150)
    if pairs := values["gradient_pairs"]:
        yield Demand("`gradient_pairs`", pairs, 10**9, 50)
        cosines = values["gradient_centres"] * offsets
        yield Demand("`gradient_centres` × (2 × `window` + 1)", cosines, 10**9, 40)
    # At most one is made at each update.
    probes = values["feature_probes"]
    yield Demand("`feature_probes`", probes, 10**9, 600 * min(updates, probes) // max(1, probes))
    yield Demand(total, updates, 10**10)
