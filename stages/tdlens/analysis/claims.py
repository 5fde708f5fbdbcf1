"""Every claim, with its rule and margin. They come from the sources' words, not from results.

G: the gain paper. R: the rank poster. X: this project's own hypotheses.
"""

from collections.abc import Callable
from functools import partial

from tdlens.analysis import contrasts as c
from tdlens.analysis.effects import Effect
from tdlens.analysis.judge import Claim, Region, above, below, within
from tdlens.analysis.results import Results

# Margins for "the same". Those on gain are shares of the updated sample's own gain.
SAME_CURVE = 0.05  # "mostly overlap": a twentieth of the height of the paper's plots
SAME_PEAK = 0.1
ABOUT_ZERO = 0.02
SAME_ERROR = 0.05  # the paper calls 1.7 points no effect, and 12 points one
SOME_ERROR = 0.01
SAME_LASTING = 0.25  # relative; Adam's momentum alone would make G5 tenfold
NEAR_200TH = 50

_SHAPE = "as a share of own gain at 0"
_RELATIVE = "relative difference"


def _both(
    id: str,
    statement: str,
    measure: str,
    region: Region,
    figure: str,
    effect: Callable[..., Effect],
) -> list[Claim]:
    """A claim about gain, as the paper measures it and then by the `single` estimator."""
    return [
        Claim(id, statement, measure, region, figure, partial(effect, estimator="step")),
        Claim(
            f"{id}-single",
            statement,
            f"{measure} (single)",
            region,
            f"{figure}_single",
            partial(effect, estimator="single"),
        ),
    ]


def _one(
    id: str,
    statement: str,
    measure: str,
    region: Region,
    figure: str,
    effect: Callable[[Results], Effect],
    grain: float = 0,
) -> list[Claim]:
    return [Claim(id, statement, measure, region, figure, effect, grain)]


F1, F2, F3 = "fig01_supervised_gain", "fig02_evaluation_gain", "fig03_delta"
F4, F5, F7 = "fig04_control_gain", "fig05_lambda_gain", "fig07_gain_by_distance"
F8, F9, F10 = "fig08_gain_by_features", "fig09_early_spectra", "fig10_lambda_spectra"
F11 = "fig11_gain_over_training"

# fmt: off
CLAIMS: list[Claim] = [
    *_both("G1", "Supervised updates help near transitions more than far ones",
           f"near minus far gain, {_SHAPE}", above(), F1, c.near_over_far),
    *_both("G2a", "reg and td_star agree on the updated sample",
           f"reg minus td_star at 0, {_SHAPE}", within(SAME_PEAK), F1,
           partial(c.reg_minus_td_star, band="self")),
    *_both("G2b", "reg and td_star agree on near transitions",
           f"reg minus td_star, near, {_SHAPE}", within(SAME_CURVE), F1,
           partial(c.reg_minus_td_star, band="near")),
    *_both("G2c", "reg and td_star agree on far transitions",
           f"reg minus td_star, far, {_SHAPE}", within(SAME_CURVE), F1,
           partial(c.reg_minus_td_star, band="far")),
    *_both("G3a", "mc's TD gain favours the future",
           f"future minus past TD gain, {_SHAPE}", above(), F1, partial(c.mc_lean, scoring="td")),
    *_both("G3b", "mc's MC gain favours neither side",
           f"future minus past MC gain, {_SHAPE}", within(SAME_CURVE), F1,
           partial(c.mc_lean, scoring="mc")),
    *_both("G4", "The peak is narrower for Q-learning and Sarsa than for regression",
           f"near gain of reg minus theirs, {_SHAPE}", above(), F2, c.regression_over_td),
    *_both("G5", "The updated sample gains more under RMSProp than under Adam",
           f"{_RELATIVE} of gain at 0 in policy evaluation", above(), F2, c.rmsprop_peak),
    *_both("G6", "In policy evaluation, RMSProp harms near transitions",
           f"near gain, {_SHAPE}", below(), F2, c.rmsprop_near),
    *_one("G7", "Random labels keep Δ closer to zero than TD does",
          f"{_RELATIVE} of mean |Δ| ÷ spread of predictions, TD against labels", above(), F3,
          c.td_delta_over_labels),
    *_one("G8a", "Random labels are not fully memorised",
          "final error, over all cells", above(SOME_ERROR), "memorisation_error", c.label_error),
    *_one("G8b", "A larger dataset leaves more error",
          "final error, largest minus smallest dataset", above(), "memorisation_error",
          c.label_error_by_size),
    *_one("G8c", "The number of classes makes little difference",
          "final error, most minus fewest classes", within(SAME_ERROR), "memorisation_error",
          c.label_error_by_classes),
    *_both("G9a", "Control has more near gain than policy evaluation",
           f"difference in near gain, {_SHAPE}", above(), F4, c.control_over_evaluation),
    *_both("G9b", "Control has less near gain than regression",
           f"near gain of reg minus control's, {_SHAPE}", above(), F4, c.regression_over_control),
    *_one("G10a", "Momentum's curve is like Adam's",
          f"difference in near gain, {_SHAPE}", within(SAME_CURVE), F4,
          partial(c.control_gap, first="momentum", second="adam")),
    *_one("G10b", "Plain SGD's curve is like RMSProp's",
          f"difference in near gain, {_SHAPE}", within(SAME_CURVE), F4,
          partial(c.control_gap, first="sgd", second="rmsprop")),
    *_both("G11a", "A larger λ brings more near gain",
           "slope of near gain in λ, over the sweep's mean own gain at 0", above(), F5,
           c.lambda_near),
    *_both("G11b", "The rise with λ favours the future",
           "slope of future minus past gain in λ, over the sweep's mean own gain at 0", above(), F5,
           c.lambda_lean),
    *_both("G11c", "Near gain rises with λ faster than the sample's own gain",
           f"slope in λ of near gain {_SHAPE}", above(), F5, c.lambda_shape),
    *_one("G12a", "Neighbours' gradients align more as λ grows",
          "slope of near cosine in λ", above(), "fig12_cosine_by_offset", c.lambda_near_cosine),
    *_one("G12b", "Random pairs' gradients align more as λ grows",
          "slope of mean cosine in λ", above(), "fig13_cosine_pairs", c.lambda_pair_cosine),
    *_one("G12c", "Δ spreads out as λ grows",
          "slope in λ of mean |Δ| ÷ spread of predictions", above(), "fig14_lambda_delta",
          c.lambda_delta),
    *_one("G13", "An agent that may not train on some states scores less",
          f"{_RELATIVE} of final score, largest p against none", below(), "fig06_withholding",
          c.withholding_cost),
    *_one("G14a", "Distance in RAM says little about gain",
          f"nearer minus farther half, {_SHAPE}", within(SAME_CURVE), F7,
          partial(c.distance_gap, metric="ram")),
    *_one("G14b", "Distance in value says little about gain",
          f"nearer minus farther half, {_SHAPE}", within(SAME_CURVE), F7,
          partial(c.distance_gap, metric="value")),
    *_one("G15a", "Early on, the weights' spectrum is wider in policy evaluation than in control",
          f"{_RELATIVE} of the singular values' standard deviation", above(), F9, c.early_spread),
    *_one("G15b", "At the end, the weights' spectrum is wider for larger λ",
          "slope in λ of the log of that standard deviation", above(), F10, c.lambda_spread),
    *_both("G16a", "The supervised gain curve holds still through training",
           f"late minus early near gain, {_SHAPE}", within(SAME_CURVE), F11,
           partial(c.drift, study="supervised")),
    *_both("G16b", "The policy-evaluation gain curve holds still through training",
           f"late minus early near gain, {_SHAPE}", within(SAME_CURVE), F11,
           partial(c.drift, study="evaluation")),
    *_both("G16c", "The control gain curve holds still through training",
           f"late minus early near gain, {_SHAPE}", within(SAME_CURVE), F11,
           partial(c.drift, study="control")),
    *_one("G17", "Control scores more with RMSProp than with Adam",
          f"{_RELATIVE} of final score", above(), "control_returns", c.rmsprop_score),
    *_both("G18a", "In supervised runs, RMSProp harms far transitions",
           f"far gain, {_SHAPE}", below(), F1, partial(c.supervised_far, optimizer="rmsprop")),
    *_both("G18b", "In supervised runs, Adam leaves far transitions alone",
           f"far gain, {_SHAPE}", within(ABOUT_ZERO), F1,
           partial(c.supervised_far, optimizer="adam")),
    *_one("G19", "The weights' singular values end larger under RMSProp than under Adam",
          f"{_RELATIVE} of their mean in policy evaluation", above(), F9, c.rmsprop_spectrum),
    *_one("G20a", "The weights' spectrum falls steeply around its 200th value",
          "log₂ of the 150th over the 250th", above(1), F10, c.cliff_height),
    *_one("G20b", "That is where it falls most steeply",
          "index of the steepest fall", within(NEAR_200TH, of=200), F10, c.cliff_place, grain=1),
    *_one("G21", "Between visits, predictions rise more than they fall",
          "mean Δ ÷ mean |Δ| in policy evaluation", above(), F3, c.delta_lean),
    *_one("G22a", "Features are more alike under SGD than under Adam",
          f"{_RELATIVE} of cosine distance", below(), F8, partial(c.sgd_features, other="adam")),
    *_one("G22b", "Features are more alike under SGD than under RMSProp",
          f"{_RELATIVE} of cosine distance", below(), F8, partial(c.sgd_features, other="rmsprop")),

    *_one("R1a", "On D*, Q-learning ends at a lower srank than Monte-Carlo regression",
          "difference in final srank", below(), "rank_controls", c.srank_against_mc, grain=1),
    *_one("R1b", "On the gridworld, Q-iteration ends at a lower srank than regression to Q*",
          "difference in final srank", below(), "rank_gridworld", c.srank_against_optimal, grain=1),
    *_one("R2a", "On D*, more steps an iteration end at a lower srank",
          "change in final srank for each doubling", below(), "rank_offline",
          partial(c.by_effort, source="offline", measure="srank"), grain=0.5),
    *_one("R2b", "Online, more updates a step end at a lower srank",
          "change in final srank for each doubling", below(), "rank_online",
          partial(c.by_effort, source="online", measure="srank"), grain=0.5),
    *_one("R2c", "On the gridworld, more steps an iteration end at a lower srank",
          "change in final srank for each doubling", below(), "rank_gridworld",
          partial(c.by_effort, source="gridworld", measure="srank"), grain=0.25),
    *_one("R3a", "On D*, more steps an iteration leave a larger training TD error",
          "change in log late loss for each doubling", above(), "rank_offline",
          partial(c.by_effort, source="offline", measure="loss")),
    *_one("R3b", "Online, more updates a step leave a larger training TD error",
          "change in log late loss for each doubling", above(), "rank_online",
          partial(c.by_effort, source="online", measure="loss")),
    *_one("R3c", "Online, more updates a step lower the score",
          f"{_RELATIVE} of final score, most against fewest", below(), "rank_online",
          c.effort_cost),
    *_one("R4", "Large singular values of the features pull away from small ones",
          "log of their final ratio over the initial one", above(), "rank_offline", c.ratio_growth),
    *_one("R5a", "srank falls even with fresh weights at each iteration",
          "final srank minus the first measured after training", below(), "rank_controls",
          c.fresh_fall, grain=1),
    *_one("R5b", "srank falls even when the policy is fixed",
          "final srank under Sarsa minus the first measured after training", below(),
          "rank_controls", c.sarsa_fall, grain=1),
    *_one("R6", "The penalty leaves a higher srank",
          "difference in final srank", above(), "rank_controls", c.penalty_lift, grain=1),
    *_one("R7a", "The kernel model loses rank on the gridworld",
          "srank of the last M_k minus that of M_2", below(), "rank_theory", c.kernel_fall,
          grain=1),
    *_one("R7b", "A deep linear network ends at a lower srank if it bootstraps",
          "difference in final srank", below(), "rank_theory", c.linear_gap, grain=1),

    *_one("X1", "A TD update reaches near states at least 0.8 as well as a regression update",
          "near reach of Q-learning and Sarsa over reg's, MsPacman aside", above(0.8),
          "gain_factors", c.td_reach),
    *_one("X2", "Given time, a minibatch gains as much under Adam as under RMSProp",
          f"{_RELATIVE} of lasting gain, RMSProp against Adam", within(SAME_LASTING),
          "lasting_gain", c.rmsprop_lasting),
]
# fmt: on
