"""A run's null of gain, from its settings and its reach. `measures/null.py` has the equations."""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, NoReturn
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl

from tdlens.measures import null as equations
from tdlens.measures.null import NO_NOISE, ONE_STEP, Weights
from tdlens.probes.base import TRUE
from tdlens.report.loading.factors import UNMATCHED, factors
from tdlens.report.loading.gains import WHOLE, Span, mean_gains, settled
from tdlens.report.loading.readings import in_pipeline
from tdlens.report.loading.stored import Outdated, Stored, Untestable

NO_SAMPLED_REWARD = "the targets of `reg` hold no sampled reward"


class Unpredicted(Exception):
    """A `NullRun` was asked for something other than gain by offset."""


@dataclass(frozen=True, eq=False)
class NullRun:
    """Stands in for a run. `measures.gain` reads its null, and it has no traces."""

    real: Stored

    def __getattr__(self, name: str) -> Any:
        return getattr(self.real, name)

    def trace(self, trace: str, *needed: str) -> NoReturn:
        raise Unpredicted(trace)


def is_own_null(run: Stored) -> bool:
    """Regression's errors are all that it has to learn, and shrinking them leaves its shares of
    gain as they are. So it has no null apart from what was measured."""
    return run.record.settings.get("objective") == "reg"


def trained_error(run: Stored) -> Weights:
    """Raises `Untestable` if the run has no null."""
    if is_own_null(run):
        raise Untestable(NO_SAMPLED_REWARD)
    objective, results = run.record.settings.get("objective"), run.record.results
    if objective == "random_labels":
        raise Untestable("random labels have no values to be exact")
    if (run.setting("loss") if in_pipeline(run) else results.get("loss")) != "squared":
        raise Untestable("the null needs a loss that is known to be the squared error")
    gamma, steps = run.setting("gamma"), run.setting("n_step")
    if objective == "td_star":
        return ONE_STEP
    if objective == "mc":
        return equations.lambda_return(gamma, 1)
    if objective == "td_lambda":
        return equations.lambda_return(gamma, run.setting("lambda"))
    if not in_pipeline(run):
        if _trains_on_td_error(run):
            return ONE_STEP
        if results.get("own_targets", True):
            raise Untestable("the null does not know the targets of its Lens")
    elif objective not in ("q_learning", "sarsa"):
        if (lam := results.get("null_lambda")) is None:
            raise Untestable(f"`{objective}` does not declare its `null_lambda`")
        if lam:
            return equations.lambda_return(gamma, lam)
    return Weights(gamma, steps)


def _trains_on_td_error(run: Stored) -> bool:
    """Then the two scorings agree bit for bit, whatever the Lens was given or recorded."""
    means = mean_gains(run, [WHOLE])[0]
    own, td = (
        np.concatenate([means.curve(estimator, scoring)[1] for estimator in ("step", "single")])
        for scoring in ("own", "td")
    )
    return np.array_equal(own, td, equal_nan=True)


class _Factors(NamedTuple):
    """Arrays run from −window to window, and are NaN where the run lacks them."""

    reach: np.ndarray
    rough_reach: np.ndarray
    """For harm alone, where an older trace has too few matched pairs."""
    squares: np.ndarray
    """The mean e² of the samples that have a neighbour at each offset."""
    why: Untestable


_READ = (("movement", "value"), ("movement", "rough"), ("error_product", "own"))
_NO_TRIALS = "its runs have no `single` gain, which gives reach"
_KNOWN: WeakKeyDictionary[Stored, dict[tuple[Span, int], _Factors]] = WeakKeyDictionary()


def _factors(run: Stored, span: Span, window: int) -> _Factors:
    known = _KNOWN.setdefault(run, {})
    if (span, window) not in known:
        table = factors(run, span).filter(pl.col("offset").abs() <= window)
        if table.filter(factor="movement").is_empty():
            raise Untestable(_NO_TRIALS)
        curves, reasons = np.full((len(_READ), 2 * window + 1), math.nan), []
        for curve, (factor, column) in zip(curves, _READ, strict=True):
            rows = table.filter(factor=factor)
            curve[rows["offset"].to_numpy() + window] = rows[column].to_numpy()
            if rows.is_empty():
                reasons.append(Untestable(f"its runs did not record `{factor}`"))
            elif not rows["matched"].all():
                reasons.append(Outdated(UNMATCHED))
        reach, rough, squares = curves
        why = reasons[0] if reasons else Untestable("its reach is undefined")
        known[span, window] = _Factors(reach, rough, squares, why)
    return known[span, window]


@cache
def _shared(trained: Weights, scored: Weights, window: int) -> np.ndarray:
    return equations.shared_noise(trained, scored, np.arange(-window, window + 1))


class Null(NamedTuple):
    offsets: np.ndarray
    """Those at which the run has gain."""
    gains: np.ndarray
    lacking: np.ndarray
    """Where it needs a factor that the run does not have. Its gain there is NaN."""
    why: Untestable


def null_of(run: Stored, estimator: str, scoring: str, span: Span | None = None) -> Null:
    """Raises `Untestable` if the run has none."""
    trained, span = trained_error(run), span or settled(run)
    returns = equations.lambda_return(run.setting("gamma"), 1)
    scored = {"own": trained, "td": ONE_STEP, "mc": returns, TRUE: NO_NOISE}[scoring]
    offsets, at_own, level = _measured(run, estimator, scoring, span)
    window = int(np.abs(offsets).max(initial=0))
    k, shared = np.arange(-window, window + 1), _shared(trained, scored, window)
    reach, rough_reach, squares, why = _factors(run, span, window)
    sizes = squares / (squares[window] or math.nan)
    if shared[k != 0].any():
        # The later of two transitions is |k| or more steps into its episode, whose end leaves its
        # error fewer terms. A one-step error always has one.
        carried = shared * reach * (1 if scoring == "td" else sizes[window - np.abs(k)])
    else:
        carried = shared
    _, own_gain, own_level = _measured(run, estimator, "own", span)
    spread = rough_reach**2 * np.nan_to_num(sizes, nan=1)
    if estimator != "single":  # The baseline is moved too, about as far as the least moved.
        spread = spread - np.fmin.reduce(spread)
    harm = np.nan_to_num(equations.squared_step(own_gain - own_level, squares[window])) * spread
    null = equations.null_gain(at_own, level, carried, harm, window)[offsets + window]
    return Null(offsets, null, np.isnan(carried + spread)[offsets + window], why)


def _measured(
    run: Stored, estimator: str, scoring: str, span: Span
) -> tuple[np.ndarray, float, float]:
    """The offsets that have gain, the gain at 0, and what the update gives every transition."""
    k, gains = mean_gains(run, [span])[0].curve(estimator, scoring, baseline=True)
    offsets, at = k[np.isfinite(k)].astype(int), dict(zip(k.tolist(), gains, strict=True))
    if estimator != "step":
        return offsets, at.get(0, math.nan), 0.0
    # The rest of the minibatch, momentum and decay act on neighbours as on other episodes.
    if math.inf not in at:
        raise Untestable("the null of the real step needs its gain on other episodes")
    return offsets, at.get(0, math.nan), at[math.inf]
