"""The terms that only the papers' claims and figures use."""

from tdlens.report.glossary import Term

TERMS = [
    Term(
        "policy evaluation",
        r"[Pp]olicy.evaluation",
        "Q-learning or Sarsa on the expert's recorded play.",
    ),
    Term("spectrum", r"[Ss]pectr", "A matrix's singular values, from the largest down."),
    Term("iteration", r"iteration", "The updates between two refreshes of the target network."),
    Term(
        "the penalty",
        r"[Pp]enalty",
        "The rank poster's remedy: a loss on the gap between the features' largest and smallest "
        "squared singular values.",
    ),
    Term(
        "relative difference",
        r"relative difference",
        "A difference, divided by the mean size of its two sides on that game.",
    ),
]
