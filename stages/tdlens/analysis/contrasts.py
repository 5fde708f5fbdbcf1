"""The effect behind each claim, in the order of `claims.py`."""

import math
from collections.abc import Callable
from functools import cache, partial

import polars as pl

from tdlens.analysis import arms
from tdlens.analysis import measures as m
from tdlens.analysis.effects import Effect, mean, relative, slope
from tdlens.analysis.gains import SETTLING, halves
from tdlens.analysis.intervals import student
from tdlens.analysis.results import Arm, Results, Stored, Untestable

Measure = Callable[[Stored], float]


def _shape(estimator: str, band: str = "near", scoring: str = "td") -> Measure:
    return partial(m.shape, estimator=estimator, band=band, scoring=scoring)


def _gain(estimator: str, band: str, scoring: str = "td") -> Measure:
    return partial(m.gain, estimator=estimator, band=band, scoring=scoring)


def _log(measure: Measure) -> Measure:
    return lambda run: math.log(value) if (value := measure(run)) > 0 else math.nan


def _rmsprop_against_adam(results: Results, measure: Measure) -> Effect:
    sides = (arms.evaluation(results, optimizers=[way]) for way in ("rmsprop", "adam"))
    return relative(*(mean(side, measure) for side in sides))


def _in_lambda(results: Results, measure: Measure) -> Effect:
    sweep = arms.lambdas(results)
    return slope(sweep, [arm["lambda"] for arm in sweep], measure)


def _score_gap(results: Results, first: Arm, second: Arm) -> Effect:
    """Scores can be compared only once one of the two agents has learnt something."""
    score = partial(m.final, trace="evaluations", column="score")

    @cache
    def by_chance(game: str) -> float:
        return float(m.scores(results.experts[game], "random").mean())

    def lead(run: Stored) -> float:
        return score(run) - by_chance(run.game)

    leads = [Effect.of(arm, lead).by_seed() for arm in (first, second)]
    if not any(len(values) and student(values).low > 0 for values in leads):
        raise Untestable("neither agent has clearly beaten random play; it needs more `steps`")
    return relative(Effect.of(first, score), Effect.of(second, score))


_error = partial(m.final, trace="classification", column="error")
_srank = partial(m.final, trace="features", column="srank")


def near_over_far(results: Results, estimator: str) -> Effect:
    runs = arms.supervised(results)
    return mean(runs, _shape(estimator)) - mean(runs, _shape(estimator, "far"))


def reg_minus_td_star(results: Results, estimator: str, band: str) -> Effect:
    reg, td_star = (arms.supervised(results, [name]) for name in ("reg", "td_star"))
    return mean(reg, _shape(estimator, band)) - mean(td_star, _shape(estimator, band))


def mc_lean(results: Results, estimator: str, scoring: str) -> Effect:
    runs = arms.supervised(results, ["mc"])
    future, past = (mean(runs, _shape(estimator, band, scoring)) for band in ("future", "past"))
    return future - past


def regression_over_td(results: Results, estimator: str) -> Effect:
    near = _shape(estimator)
    return mean(arms.supervised(results, ["reg"]), near) - mean(arms.evaluation(results), near)


def rmsprop_peak(results: Results, estimator: str) -> Effect:
    return _rmsprop_against_adam(results, _gain(estimator, "self"))


def rmsprop_near(results: Results, estimator: str) -> Effect:
    return mean(arms.evaluation(results, optimizers=["rmsprop"]), _shape(estimator))


def td_delta_over_labels(results: Results) -> Effect:
    """Against the largest random-label dataset, which is the one that TD learns from."""
    labels = arms.labels(results)
    largest = [a for a in labels if arms.dataset_size(a) == max(map(arms.dataset_size, labels))]
    td = arms.evaluation(results, optimizers=[largest[0]["optimizer"]])
    return relative(mean(td, m.delta_spread), mean(largest, m.delta_spread))


def _memorisers(results: Results) -> list[Arm]:
    """Near chance, the error only tells N. For each N, some dataset must be half memorised."""
    labels = arms.labels(results)
    for n in sorted({arm["classes"] for arm in labels}):
        errors = [Effect.of(arm, _error).by_seed() for arm in labels if arm["classes"] == n]
        if not any(len(e) and e.mean() < (1 - 1 / n) / 2 for e in errors):
            raise Untestable(f"at N = {n} the error is still near chance; it needs more `updates`")
    return labels


def label_error(results: Results) -> Effect:
    return mean(_memorisers(results), _error)


def label_error_by_size(results: Results) -> Effect:
    labels = _memorisers(results)
    most, least = arms.extremes(labels, list(map(arms.dataset_size, labels)), "dataset_steps")
    return mean(most, _error) - mean(least, _error)


def label_error_by_classes(results: Results) -> Effect:
    labels = _memorisers(results)
    most, least = arms.extremes(labels, [arm["classes"] for arm in labels], "classes")
    return mean(most, _error) - mean(least, _error)


def control_over_evaluation(results: Results, estimator: str) -> Effect:
    near = _shape(estimator)
    return mean(arms.control(results), near) - mean(arms.evaluation(results, ["q_learning"]), near)


def regression_over_control(results: Results, estimator: str) -> Effect:
    near = _shape(estimator)
    return mean(arms.supervised(results, ["reg"]), near) - mean(arms.control(results), near)


def control_gap(results: Results, first: str, second: str) -> Effect:
    one, other = arms.control(results, [first, second])
    return Effect.of(one, _shape("step")) - Effect.of(other, _shape("step"))


def _lambda_gain(results: Results, estimator: str, band: str) -> Effect:
    scale = mean(arms.lambdas(results), _gain(estimator, "self", "own"))
    return _in_lambda(results, _gain(estimator, band)) / scale


def lambda_near(results: Results, estimator: str) -> Effect:
    return _lambda_gain(results, estimator, "near")


def lambda_lean(results: Results, estimator: str) -> Effect:
    return _lambda_gain(results, estimator, "future") - _lambda_gain(results, estimator, "past")


def lambda_shape(results: Results, estimator: str) -> Effect:
    return _in_lambda(results, _shape(estimator))


def lambda_near_cosine(results: Results) -> Effect:
    return _in_lambda(results, m.near_cosine)


def lambda_pair_cosine(results: Results) -> Effect:
    return _in_lambda(results, m.pair_cosine)


def lambda_delta(results: Results) -> Effect:
    return _in_lambda(results, m.delta_spread)


def withholding_cost(results: Results) -> Effect:
    return _score_gap(results, *arms.withholding(results))


def distance_gap(results: Results, metric: str) -> Effect:
    return mean(arms.evaluation(results), partial(m.distance_contrast, metric=metric))


def early_spread(results: Results) -> Effect:
    spread = partial(m.spectrum_spread, early=True)
    offline = mean(arms.evaluation(results, ["q_learning"]), spread)
    return relative(offline, mean(arms.control(results), spread))


def lambda_spread(results: Results) -> Effect:
    return _in_lambda(results, _log(m.spectrum_spread))


def drift(results: Results, estimator: str, study: str) -> Effect:
    def late_minus_early(run: Stored) -> float:
        early, late = (m.shape(run, estimator, "near", span=s) for s in halves(run, SETTLING))
        return late - early

    return mean(getattr(arms, study)(results), late_minus_early)


def rmsprop_score(results: Results) -> Effect:
    return _score_gap(results, *arms.control(results, ["rmsprop", "adam"]))


def supervised_far(results: Results, estimator: str, optimizer: str) -> Effect:
    return mean(arms.supervised(results, optimizers=[optimizer]), _shape(estimator, "far"))


def rmsprop_spectrum(results: Results) -> Effect:
    return _rmsprop_against_adam(results, lambda run: m.mean_of(m.weight_spectrum(run), "value"))


def _on_paper_network(results: Results, measure: Measure) -> Effect:
    sweep = arms.lambdas(results)
    if sweep[0]["network"] != "paper":
        raise Untestable(
            f"it is about the `paper` network, and these runs use `{sweep[0]['network']}`"
        )
    return mean(sweep, measure)


def cliff_height(results: Results) -> Effect:
    def height(run: Stored) -> float:
        values = m.weight_spectrum(run)["value"]
        return math.log2(m.ratio(values[149], values[249]))

    return _on_paper_network(results, height)


def cliff_place(results: Results) -> Effect:
    return _on_paper_network(results, m.steepest_drop)


def delta_lean(results: Results) -> Effect:
    return mean(arms.evaluation(results), m.delta_lean)


def sgd_features(results: Results, other: str) -> Effect:
    pair = arms.evaluation(results, ["q_learning"], ["sgd", other])
    return relative(*(Effect.of(arm, m.feature_distance) for arm in pair))


def srank_against_mc(results: Results) -> Effect:
    bootstrapped, regressed = arms.rank_base(results), arms.rank_base(results, "mc")
    return Effect.of(bootstrapped, _srank) - Effect.of(regressed, _srank)


def srank_against_optimal(results: Results) -> Effect:
    regressed = results.one("rank", "gridworld", objective="reg")
    as_long = results.one("rank", "gridworld", objective="q_learning", updates=regressed["updates"])
    return Effect.of(as_long, _srank) - Effect.of(regressed, _srank)


def by_effort(results: Results, source: str, measure: str) -> Effect:
    online = source == "online"
    sweep = arms.rank_online(results) if online else arms.rank_periods(results, source)
    efforts = [math.log2(arm["updates_per_step" if online else "target_period"]) for arm in sweep]
    return slope(sweep, efforts, _srank if measure == "srank" else _log(m.late_loss))


def effort_cost(results: Results) -> Effect:
    sweep = arms.rank_online(results)
    return _score_gap(results, sweep[-1], sweep[0])


def _change(arm: Arm, column: pl.Expr, since: int) -> Effect:
    """The last measurement of the features, minus measurement number `since`."""

    def change(run: Stored) -> float:
        values = run.trace("features").select(column).to_series()
        return float(values[-1] - values[since]) if len(values) > since + 1 else math.nan

    return Effect.of(arm, change)


def ratio_growth(results: Results) -> Effect:
    return _change(arms.rank_base(results), pl.col("ratio").log(), since=0)


def fresh_fall(results: Results) -> Effect:
    """Both ends must be the end of an iteration: mid-way, fresh weights are half trained."""
    arm = arms.rank_fresh(results)
    return _change(
        arm, pl.col("srank").filter(pl.col("update") % arm["reset_period"] == 0), since=1
    )


def sarsa_fall(results: Results) -> Effect:
    """Any training at all lowers the srank of random weights, so that first fall is left out."""
    return _change(arms.rank_base(results, "sarsa"), pl.col("srank"), since=1)


def penalty_lift(results: Results) -> Effect:
    return Effect.of(arms.rank_penalised(results), _srank) - Effect.of(
        arms.rank_base(results), _srank
    )


def _simulated(results: Results, case: str, place: int) -> Effect:
    arm = results.one("rank", "theory")
    return Effect.of(arm, lambda run: float(run.trace("theory").filter(case=case)["srank"][place]))


def kernel_fall(results: Results) -> Effect:
    """M_1 is the identity, whose rank anything would fall from."""
    return _simulated(results, "gridworld", -1) - _simulated(results, "gridworld", 1)


def linear_gap(results: Results) -> Effect:
    return _simulated(results, "bootstrapped", -1) - _simulated(results, "supervised", -1)


def td_reach(results: Results) -> Effect:
    td, regression = arms.evaluation(results), arms.supervised(results, ["reg"])
    if not (games := regression[0].games - {"MsPacman"}):
        raise Untestable("the idea came from MsPacman, so only other games can decide it")
    return mean(td, m.reach) / mean([arm.on(games) for arm in regression], m.reach)


def rmsprop_lasting(results: Results) -> Effect:
    return _rmsprop_against_adam(results, m.lasting_gain)
