"""Verdicts in plain words, for a reader who knows neither the papers nor this project."""

from collections.abc import Sequence
from typing import NamedTuple

from tdlens.report.stats.verdicts import Verdict

QUESTIONS = {
    "G4": "Does a TD update help nearby states less than a supervised update does?",
    "X1": "Beyond a shift of all states, does TD move nearby ones nearly as far as regression?",
    "G11a": "Do targets that look further ahead make an update help nearby states more?",
    "G5": "Does an update help its own samples more under RMSProp than under Adam?",
    "G7": "Do predictions drift more under TD than in a network that memorises random labels?",
    "G13": "Does an agent score less if it may not train on some states?",
    "R1a": "Does Q-learning leave the features fewer directions than learning from returns does?",
    "R3c": "Do more updates for each step of play lower an agent's score?",
    "R6": "Does a penalty on the features keep more of their directions?",
}
"""The claims that open the page. They are chosen for their subject, never for their verdict."""
_WORDS = {"supported": "Yes", "contradicted": "No", "inconclusive": "Not settled"}


class Answer(NamedTuple):
    question: str
    word: str
    caveats: str
    verdict: Verdict


def answers(families: Sequence[Sequence[Verdict]]) -> list[Answer]:
    """To those of the questions that these runs tested."""
    by_id = {rows[0].claim.id: rows for rows in families if rows[0].tested}
    return [
        Answer(question, _WORDS[main.verdict], " ".join(filter(None, caveats)), main)
        for id, question in QUESTIONS.items()
        if id in by_id
        for main, *others in [by_id[id]]
        for caveats in [(_other_ways(main, others), twin_reading(main))]
    ]


def _other_ways(main: Verdict, others: Sequence[Verdict]) -> str:
    settled = {other.verdict for other in others} - {"inconclusive", main.verdict}
    if len(settled) > 1:
        return "Other ways of measuring it disagree."
    return "".join(f"Measured in another way, the answer is {_WORDS[v].lower()}." for v in settled)


def twin_reading(verdict: Verdict) -> str:
    """What the runs on shuffled states say of a settled verdict."""
    if not (twin := verdict.twin) or verdict.verdict == "inconclusive":
        return ""
    region, (mean, low, high) = verdict.claim.region, twin.effect
    clear = low < high and not any(low <= edge <= high for edge in (region.low, region.high))
    if not (clear and region.judges(mean) == verdict.verdict):
        if twin.differs:
            return "That does not show when states are shuffled."
        return (
            "Runs on shuffled states do not clearly differ, so it may not be about similar states."
        )
    if twin.differs and abs(mean) < abs(twin.real):
        return "Part of that remains when states are shuffled."
    return "But the same holds when states are shuffled, so it is not about similar states."
