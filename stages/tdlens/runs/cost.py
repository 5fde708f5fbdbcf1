"""What a run costs, counted from its settings."""

import math
from typing import Any

from tdlens.fanout.effort import EPISODE_STEPS, Effort, kind
from tdlens.runs.settings import Online

_WEIGHT_BYTES = {"mlp": 30_000, "small": 820_000, "nature": 6_800_000, "paper": 19_300_000}


def _updates(source: str, values: dict[str, Any]) -> int:
    return (
        Online.pick(values).updates_by(values["steps"]) if source == "online" else values["updates"]
    )


def _times(updates: int, period: int) -> int:
    return math.ceil(updates / period) if period else 0


def _distinct(draws: float, states: float) -> float:
    """How many different states so many uniform draws meet."""
    return -states * math.expm1(-draws / states)


def disk(source: str, values: dict[str, Any]) -> int:
    if source == "theory":
        return 10_000
    probes = _times(_updates(source, values), values["gain_period"])
    traces = 30_000 + 40 * values["window"] * 2 * probes + 200 * values["phases"]
    return _WEIGHT_BYTES[kind(values["network"])] + traces


def effort(source: str, values: dict[str, Any], states: int) -> Effort:
    """`states` is the size of the run's data."""
    if source == "theory":
        rounds = values["theory_iterations"]
        return {"job": 1, "matrix": 2 * rounds, "descent": 2 * rounds * values["linear_steps"]}
    network, updates, batch = (
        kind(values["network"]),
        _updates(source, values),
        values["batch_size"],
    )
    states = values.get("dataset_steps") or states
    looks = _probing(values, updates, states)
    counts = {"update": updates * batch / 32} | looks
    if "target_period" in values:
        period = min(values["target_period"], updates)
        filled = states if "lambda" in values else _distinct(period * batch, states)
        counts["state"] += filled * updates / period
    shared: Effort = {"job": 1}
    if source == "online":
        played = values["evaluations"] * values["evaluation_episodes"] * EPISODE_STEPS
        # Each update also fills a few targets, in a batch of its own.
        counts["act"] = values["steps"] - values["warmup"] + played + updates
        steps = values["steps"] + played
        shared |= {"step": steps, "reset": steps / EPISODE_STEPS + 2}
    elif source == "gridworld":
        shared["descent"] = states
    return shared | {f"{operation}/{network}": count for operation, count in counts.items()}


def _probing(values: dict[str, Any], updates: int, states: int) -> Effort:
    batch, gains = values["batch_size"], _times(updates, values["gain_period"])
    around = batch * (2 * values["window"] + 1 + values["baseline_samples"])
    # The share of a probe's targets that training has not put into the cache.
    draws = values.get("target_period", 0) * batch
    uncached = _distinct(draws, states) / draws if draws and "lambda" not in values else 0
    trials = gains * values["single"] * max(0, 1 - values["single_after"] / updates)
    seen = gains * ((2 + uncached) * _distinct(around, states) + 2 * batch) + trials * around
    seen += updates * batch * values["delta"]
    if values["distance_period"]:
        tests = _times(updates, values["distance_period"]) * min(states, values["distance_samples"])
        seen += (2 + uncached) * tests
    spectra = values["feature_probes"] and values["feature_probes"] + 1
    fixed = min(states, values["feature_states"])
    seen += spectra * fixed * (2 - fixed / states) + 5 * states * ("classes" in values)
    cosines = 2 * values["gradient_pairs"]
    cosines += values.get("gradient_centres", 0) * (2 * values["window"] + 1)
    return {
        "state": seen,
        "trial": trials * batch,
        "spectrum": spectra and spectra * fixed / 2048 + 1,
        "gram": cosines,
    }
