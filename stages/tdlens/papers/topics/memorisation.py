"""Is TD like memorising? Δ (figure 3), and the error on random labels."""

from collections.abc import Callable
from functools import partial

from tdlens.papers.arms import ADAPTIVE, ONE_STEP, dataset_size, random_labels
from tdlens.report.declare import RELATIVE, claim, figure
from tdlens.report.drawing import plots
from tdlens.report.drawing.figure import LAST, Layout, Panel, columns, curves
from tdlens.report.drawing.style import Style, describe, with_twins
from tdlens.report.loading import measures as m
from tdlens.report.loading.arms import Arm
from tdlens.report.loading.results import Results
from tdlens.report.loading.stored import Untestable
from tdlens.report.stats.effects import Effect, mean, relative
from tdlens.report.stats.verdicts import above, within

SAME_ERROR = 0.05  # the paper calls 1.7 points no effect, and 12 points one
SOME_ERROR = 0.01
_error = partial(m.final, trace="classification", column="error")


@figure(
    "fig03_delta",
    ("evaluation", "memorisation", "supervised", "td_lambda"),
    "Figure 3. Δ, the change since the last visit",
    plots.DELTA_DRAWN,
    "Random labels keep Δ tightly at 0. TD spreads it more, and Monte-Carlo and large λ more "
    "again; positive values are the more common.",
)
def figure_3(results: Results) -> Layout:
    labels = results.arms("memorisation", objective="random_labels")
    sweep = sorted(results.arms("td_lambda", objective="td_lambda"), key=lambda arm: arm["lambda"])
    arms = [
        *sorted(labels, key=lambda arm: (dataset_size(arm), arm["classes"]))[-1:],
        *(
            arm
            for name in ONE_STEP
            for way in ADAPTIVE
            for arm in results.arms("evaluation", objective=name, optimizer=way)[:1]
        ),
        *results.arms("supervised", objective="mc", optimizer="adam")[:1],
        *dict.fromkeys(sweep[len(sweep) // 2 :][:1] + sweep[-1:]),
    ]
    keys = ["objective", "classes", "lambda", "optimizer"]
    logit = "For random labels, the prediction is the labelled class's logit."
    styles = [Style(describe(arm, keys), note=logit if arm in labels else "") for arm in arms]
    return plots.delta_maps(*with_twins(results, arms, styles))


@claim(
    "G7", above(), figure_3, f"{RELATIVE} of mean |Δ| ÷ spread of predictions, TD against labels"
)
def td_delta_over_labels(results: Results) -> Effect:
    """Random labels keep Δ closer to zero than TD does."""
    labels = random_labels(results)
    # The largest dataset is the one that TD learns from.
    largest = [arm for arm in labels if dataset_size(arm) == max(map(dataset_size, labels))]
    td = results.pool("evaluation", ONE_STEP, [largest[0]["optimizer"]])
    return relative(mean(td, m.delta_spread), mean(largest, m.delta_spread))


@claim("G21", above(), figure_3, "mean Δ ÷ mean |Δ| in policy evaluation")
def delta_lean(results: Results) -> Effect:
    """Between visits, predictions rise more than they fall."""
    return mean(results.pool("evaluation", ONE_STEP, ADAPTIVE), m.delta_lean)


@figure(
    "memorisation_error",
    ("memorisation",),
    "Memorising random labels",
    "A classifier's error and loss on its own training states, whose N labels are random.",
    "The error never reaches 0. It grows from 10.5% on 10k states to 34.2% on 500k, and moves "
    "by under 2 points between N = 2 and N = 50.",
)
def label_errors(results: Results) -> Layout:
    arms = results.arms("memorisation")
    error = curves(arms, columns("classification", "update", "error"))
    loss = curves(arms, columns("loss", "update", "loss"))
    unit, summary = "share of training states misclassified", ("The final error", LAST)
    errors = Panel("Error", "updates", unit, error, "marked", summary=summary)
    return Layout([errors, Panel("Loss", "updates", "cross-entropy (nats)", loss, "marked")])


def _memorised(effect: Effect) -> Effect:
    """Near chance, the error only tells N. For each N, some dataset must be half memorised."""
    return effect.if_any_learnt("classes")


def _most_minus_least(arms: list[Arm], key: str, size: Callable[[Arm], float]) -> Effect:
    """The error of the arms with the largest `size`, minus that of those with the smallest."""
    sizes = sorted(set(map(size, arms)))
    if len(sizes) == 1:
        raise Untestable(f"its study tries only one value of `{key}`")
    most, least = ([arm for arm in arms if size(arm) == end] for end in (sizes[-1], sizes[0]))
    return _memorised(mean(most, _error) - mean(least, _error))


@claim("G8a", above(SOME_ERROR), label_errors, "final error, over all cells", twin=False)
def final_error(results: Results) -> Effect:
    """Random labels are not fully memorised."""
    return _memorised(mean(random_labels(results), _error))


@claim("G8b", above(), label_errors, "final error, largest minus smallest dataset", twin=False)
def error_by_size(results: Results) -> Effect:
    """A larger dataset leaves more error."""
    return _most_minus_least(random_labels(results), "dataset_steps", dataset_size)


@claim(
    "G8c", within(SAME_ERROR), label_errors, "final error, most minus fewest classes", twin=False
)
def error_by_classes(results: Results) -> Effect:
    """The number of classes makes little difference."""
    return _most_minus_least(random_labels(results), "classes", lambda arm: arm["classes"])
