"""Verdicts in plain words, for a reader who knows neither the papers nor this project."""

from collections.abc import Sequence
from typing import NamedTuple

from tdlens.report.drawing.style import IN_WORDS, describe
from tdlens.report.loading.arms import ONE_STEP
from tdlens.report.loading.results import Results
from tdlens.report.stats.verdicts import Verdict
from tdlens.report.topics.td_lambda import EVEN_IF_PERFECT

QUESTIONS = {
    "X1": "Beyond a shift of all states, does TD move nearby ones nearly as far as regression?",
    "G11a": "Do targets that look further ahead show more gain on nearby states?",
    "G5": "Does a TD update help its own samples more under RMSProp than under Adam?",
    "G7": "Do predictions drift more under TD than in a network that memorises random labels?",
    "G13": "Does an agent score less if it may not train on some states?",
    "R1a": "Does Q-learning leave the features fewer directions than learning from returns does?",
    "R3c": "Do more updates for each step of play lower an agent's score?",
    "R6": "Does a penalty on the features keep more of their directions?",
}
"""The claims that follow the main finding. They are chosen for their subject, not their verdict."""
MAIN = "G4"
_FINDINGS = {
    "supported": "A TD update helps nearby states less than {} does.",
    "contradicted": "Against the gain paper, a TD update helps nearby states more than {} does.",
    "inconclusive": "These runs do not settle whether TD helps nearby states less than {} does.",
    "not tested": "These runs do not test whether TD helps nearby states less than {} does.",
}
_WORDS = {"supported": "Yes", "contradicted": "No", "inconclusive": "Not settled"}


class Basis(NamedTuple):
    """What a verdict tested. A claim's own words cover more than a small size may have run."""

    objectives: list[str]
    optimizers: list[str]
    games: tuple[str, ...]

    def __str__(self) -> str:
        games = listed(self.games) if len(self.games) <= 5 else f"{len(self.games)} games"
        return f"{listed(self.objectives)} on {games}".strip()


def basis(results: Results, verdict: Verdict) -> Basis:
    every = (arm for study in results.studies.values() for arm in study)
    arms = [arm for arm in every if arm.condition.name in verdict.arms]
    objectives, optimizers = (
        [*dict.fromkeys(filter(None, (describe(arm, [key]) for arm in arms)))]
        for key in ("objective", "optimizer")
    )
    return Basis(objectives, optimizers, verdict.games)


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


class Finding(NamedTuple):
    sentence: str
    td: list[str]
    """The TD objectives that were compared with `reg`."""
    caveats: str
    verdict: Verdict


def finding(families: Sequence[Sequence[Verdict]], results: Results) -> Finding | None:
    """The gain paper's main claim; None if none of the papers' studies is switched on."""
    for main, *others in families:
        if main.claim.id == MAIN:
            tested = basis(results, main).objectives
            td = [IN_WORDS[objective] for objective in ONE_STEP if objective in tested]
            sentence = _FINDINGS[main.outcome].format("regression on an expert's values")
            return Finding(sentence, td, _caveats(main, others), main)
    return None


class Answer(NamedTuple):
    question: str
    word: str
    caveats: str
    verdict: Verdict


def answers(families: Sequence[Sequence[Verdict]]) -> list[Answer]:
    """To those of the questions that these runs tested."""
    by_id = {rows[0].claim.id: rows for rows in families if rows[0].tested}
    return [
        Answer(question, _WORDS[main.verdict], _caveats(main, others), main)
        for id, question in QUESTIONS.items()
        if id in by_id
        for main, *others in [by_id[id]]
    ]


def _caveats(main: Verdict, others: Sequence[Verdict]) -> str:
    """Why it has no verdict, and what other estimators and its twin say."""
    reason = main.note if main.outcome in ("inconclusive", "not tested") else ""
    null = EVEN_IF_PERFECT if main.claim.id == "G11a" else ""
    return " ".join(filter(None, [reason, _other_ways(main, others), twin_reading(main), null]))


def _other_ways(main: Verdict, others: Sequence[Verdict]) -> str:
    settled = {other.verdict for other in others} - {"inconclusive", main.verdict}
    if len(settled) > 1:
        return "Other ways of measuring it disagree."
    return "".join(f"Measured in another way, the claim is {verdict}." for verdict in settled)


def twin_reading(verdict: Verdict) -> str:
    """What the runs on shuffled states say of a settled verdict."""
    if not (twin := verdict.twin) or verdict.verdict == "inconclusive":
        return ""
    region, (mean, low, high) = verdict.claim.region, twin.effect
    clear = low < high and not any(low <= edge <= high for edge in (region.low, region.high))
    if not (clear and region.judges(mean) == verdict.verdict):
        leans = region.judges(mean) == verdict.verdict
        if twin.differs and leans and region.room(mean) > region.room(twin.real):
            return "It is even larger when states are shuffled, so it is not about similar states."
        if twin.differs:
            return "That does not show when states are shuffled."
        return (
            "Runs on shuffled states do not clearly differ, so it may not be about similar states."
        )
    if twin.differs and abs(mean) < abs(twin.real):
        return "Part of that remains when states are shuffled."
    return "But the same holds when states are shuffled, so it is not about similar states."
