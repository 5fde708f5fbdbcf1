"""Judging claims under the controls: learning, the shuffled twin, and the number of claims."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tdlens.report.loading.results import Arm, Results, Untestable
from tdlens.report.stats import learnt
from tdlens.report.stats.effects import Effect, combine
from tdlens.report.stats.intervals import q_values, student
from tdlens.report.stats.verdicts import Claim, Twin, Verdict, judge_effect

FALSE_DISCOVERIES = 0.05
_NAMED = 3

ByGame = dict[str, Verdict]


def judge_all(claims: Sequence[Claim], results: Results) -> tuple[list[Verdict], list[ByGame]]:
    """These claims are one family, and their verdicts on single games are another."""
    judged = [judge(claim, results) for claim in claims]
    alone = iter(controlled([verdict for _, games in judged for verdict in games.values()]))
    by_games = [{game: next(alone) for game in games} for _, games in judged]
    return controlled([verdict for verdict, _ in judged]), by_games


def controlled(verdicts: Sequence[Verdict]) -> list[Verdict]:
    """Withdraws the verdicts that so many rows could well give by chance."""
    places = [place for place, verdict in enumerate(verdicts) if not math.isnan(verdict.p_value)]
    found = list(verdicts)
    for place, q in zip(
        places, q_values(np.array([found[i].p_value for i in places])), strict=True
    ):
        verdict = found[place] = replace(found[place], q_value=float(q))
        if q > FALSE_DISCOVERIES and verdict.verdict != "inconclusive":
            note = (
                f"Judged alone, it would be {verdict.verdict}. But {len(places)} results were "
                "judged together, and among so many, chance could well give one as clear as this. "
                "More seeds would tell."
            )
            found[place] = replace(verdict, verdict="inconclusive", notes=(note, *verdict.notes))
    return found


def judge(claim: Claim, results: Results) -> tuple[Verdict, ByGame]:
    """The verdict over all games and, for a claim that pools games, that on each alone."""
    try:
        effect = claim.effect(results)
    except Untestable as reason:
        return Verdict(claim, notes=(f"Not tested: {reason}.",)), {}
    twins, games = _with_twins(claim, results), effect.games
    alone = {game: _judge(claim, effect.on({game}), twins, results) for game in games if games[1:]}
    return _judge(claim, effect, twins, results), alone


def _with_twins(claim: Claim, results: Results) -> tuple[Effect, Effect] | None:
    """The effect among the arms that have a twin, and among their twins."""
    try:
        return claim.effect(results.twinned(False)), claim.effect(results.twinned(True))
    except Untestable:
        return None


def _judge(
    claim: Claim, effect: Effect, twins: tuple[Effect, Effect] | None, results: Results
) -> Verdict:
    failures = {game: _unlearnt(effect, game, results) for game in effect.games}
    kept = {game for game, arms in failures.items() if not arms}
    if failures and not kept:
        names = _listed(sorted({arm.title for arms in failures.values() for arm in arms}))
        note = f"Not tested: the runs of {names} have not learnt; see learnt.csv."
        raw = judge_effect(claim, effect)
        return replace(raw, verdict="inconclusive", tested=False, p_value=math.nan, notes=(note,))
    verdict = judge_effect(claim, effect := effect.on(kept))
    if not verdict.tested:
        return verdict
    notes = [*verdict.notes, *_caveats(effect, results)]
    if lost := sorted(failures.keys() - kept):
        notes.append(f"Leaves out {_listed(lost)}, where its runs have not all learnt.")
    twin = twins and _twin(twins[0].on(kept), twins[1].on(kept), effect)
    if not twin and claim.wants_twin and all(arm.can_be_shuffled for arm in effect.arms):
        notes.append("It has no shuffled twin that measured this.")
    return replace(verdict, twin=twin, notes=tuple(notes))


def _unlearnt(effect: Effect, game: str, results: Results) -> list[Arm]:
    """A twin is meant to learn nothing."""
    groups = [[arm for arm in group if not arm.is_twin] for group in effect.needs]
    failed = [group for group in groups if all(learnt.has_failed(a, game, results) for a in group)]
    return [arm for group in failed for arm in group]


def _caveats(effect: Effect, results: Results) -> list[str]:
    """The controls that these runs lack."""
    arms = [arm.on(effect.games) for arm in effect.arms if arm.trains and not arm.is_twin]
    tests = [learnt.learning_test(run, results) for arm in arms for run in arm.runs]
    notes = []
    untold = [run for arm in arms for run in arm.runs if not learnt.learning_test(run, results)]
    if any(not run.has("held_out") for run in untold):
        notes.append("No held-out episodes show whether its runs have learnt.")
    elif untold:
        notes.append(
            f"In {len(untold)} runs the held-out rewards never vary, so learning is not shown."
        )
    if failed := sum(not test.passed for test in tests if test):
        notes.append(f"{failed} of its {len(tests)} runs have not learnt.")
    shared = results.shared_experts.intersection(effect.games)
    if shared and any(arm.condition.source == "offline" for arm in arms):
        notes.append("Its seeds share an expert, whose luck the interval leaves out.")
    return notes


def _twin(real: Effect, shuffled: Effect, whole: Effect) -> Twin | None:
    """Both sides are taken over the games and seeds that both have."""
    gaps, arms = real - shuffled, len(real.arms)
    if not len(gaps.by_seed()):
        return None
    real, shuffled = (
        combine(lambda value, gap: value + 0 * gap, one, gaps) for one in (real, shuffled)
    )
    return Twin(
        student(shuffled.by_seed()),
        float(real.by_seed().mean()),
        student(gaps.by_seed()),
        arms,
        len(whole.arms),
        len(gaps.values),
        len(whole.values),
    )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMED} more" * (len(names) > _NAMED)
    return "; ".join(names[:_NAMED]) + more
