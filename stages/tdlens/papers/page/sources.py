"""Whose claims they are."""

from collections.abc import Sequence
from typing import NamedTuple

from tdlens.report.stats.verdicts import Verdict


class Source(NamedTuple):
    name: str
    title: str = ""
    address: str = ""


SOURCES = {
    "G": Source(
        "The gain paper",
        "Assessing Generalization in TD methods for Deep Reinforcement Learning",
        "https://openreview.net/forum?id=Hyl8yANFDB",
    ),
    "I": Source(
        "Its successor",
        "Bengio et al., Interference and Generalization in Temporal Difference Learning",
        "https://arxiv.org/abs/2003.06350",
    ),
    "R": Source(
        "The rank poster",
        "Kumar et al., Implicit Under-Parameterization Inhibits Data-Efficient Deep Reinforcement "
        "Learning",
        "https://arxiv.org/abs/2010.14498",
    ),
    "X": Source("This project's own hypotheses"),
}
"""By the letter with which their claims' ids start."""


def by_source(claims: Sequence[Sequence[Verdict]]) -> dict[Source, list[Sequence[Verdict]]]:
    grouped: dict[Source, list[Sequence[Verdict]]] = {}
    for rows in claims:
        source = SOURCES.get(rows[0].claim.id[0], Source("Your own claims"))
        grouped.setdefault(source, []).append(rows)
    return grouped
