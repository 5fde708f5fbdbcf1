"""`tdlens vouch`: say that the present code gives the results that are stored, or corrects them."""

from collections.abc import Iterator, Sequence
from typing import Any

from ruamel.yaml import YAML

from tdlens.envs.settings import Game
from tdlens.errors import UserError
from tdlens.expert.settings import Rainbow
from tdlens.fanout.worker import claim_device
from tdlens.keys import traits, unrecorded
from tdlens.keys.code import digest
from tdlens.keys.identity import Identities
from tdlens.keys.version1 import newer_settings
from tdlens.keys.vouched import PATH, Correction, Vouched
from tdlens.project import golden
from tdlens.project.survey import KINDS
from tdlens.rollouts.settings import Recording
from tdlens.runs.kinds import SOURCES
from tdlens.runs.settings import Unseen
from tdlens.runs.studies import GROUPS
from tdlens.settings import Settings, suggest

_OF_GAMES = ("game", "seed", "environment", "max_steps", "expert")
_TRAITS = ("misplayed", *traits.NAMES)
_GROUPS: tuple[type[Settings], ...] = (*GROUPS, Unseen, Rainbow, Recording, Game)


def present_modules(identities: Identities) -> dict[str, str]:
    modules = {
        name: m.digest for kind in KINDS.values() for name, m in identities.modules(kind).items()
    }
    return dict(sorted(modules.items()))


def new_settings() -> dict[str, dict[str, Any]]:
    """Each group's settings that no release knew and `unrecorded` lacks, with their defaults."""
    found = {}
    for group in _GROUPS:
        name = "Emulator" if group is Game else group.__name__
        newer, known = newer_settings(name, group), unrecorded.unrecorded(name)
        if new := {key: value for key, value in newer.items() if key not in known}:
            found[name] = new
    return found


def vouch(why: str = "", kinds: Sequence[str] = (), only: Sequence[str] = ()) -> Iterator[str]:
    """Yields what there is to say. With `why`, the code corrects the results of some jobs."""
    if (kinds or only) and not why:
        raise UserError("`--kind` and `--only` go with `--corrects`.")
    for kind in set(kinds) - set(KINDS):
        raise UserError(f"There is no kind of job `{kind}`. {suggest(kind, KINDS)}")
    identities, condition = Identities(), _condition(only)
    modules, corrections = present_modules(identities), identities.vouched.corrections
    claim_device("cpu")
    before, found = golden.stored(), {case: golden.measure(case) for case in golden.CASES}
    moved = {c: golden.differences(found[c], before[c]) for c in found if c in before}
    moved = {case: names for case, names in moved.items() if names}
    unexplained = list(moved)
    if why:
        if not (touched := sorted({*kinds, *(golden.CASES[case][0] for case in moved)})):
            raise UserError("No golden number moved, so name the jobs to correct with `--kind`.")
        code = {kind: digest(identities.modules(KINDS[kind])) for kind in touched}
        corrections = [*corrections, correction := Correction(why=why, code=code, only=condition)]
        jobs = {case: (golden.CASES[case][0], identities.facts(*_job(case))) for case in moved}
        unexplained = [case for case in moved if not correction.touches(*jobs[case])]
    if unexplained:
        listed = "\n".join(f"  {case}: {', '.join(moved[case][:3])}" for case in unexplained)
        advice = (
            "Widen `--only` to cover them."
            if why
            else "Run `dvc repro` to compute the jobs again. To keep these results through later "
            'edits, run `tdlens vouch --corrects "what changed"`.'
        )
        raise UserError(f"This code changes results, in these short jobs:\n{listed}\n{advice}")
    golden.store({c: found[c] | ({} if c in moved else before.get(c, {})) for c in found})
    Vouched(corrections=corrections, modules=modules).write()
    yield f"{len(found) - len(moved)} of {len(found)} short jobs give their golden numbers."
    if new := new_settings():
        unrecorded.extend(new)
        listed = ", ".join(f"`{k}: {v}`" for values in new.values() for k, v in values.items())
        yield f"Stored results count as made with {listed}, as {unrecorded.PATH} now says."
    if why:
        yield f"Raised the results version of these kinds of job: {', '.join(touched)}."
    yield f"Vouched for this code in {PATH}. Commit it with your edit."


def _job(case: str) -> tuple[str, dict[str, Any]]:
    """A golden case's kind, and its settings with the defaults that a real job would have."""
    kind, settings = golden.CASES[case]
    defaults = {key: value for group in GROUPS for key, value in group.pick({}).plain().items()}
    if kind not in SOURCES:
        return kind, settings
    values = defaults | unrecorded.resolved(kind, settings)
    return kind, {
        key: values[key] for key in (*SOURCES[kind].reads(values), *_OF_GAMES) if key in values
    }


def _condition(only: Sequence[str]) -> dict[str, list[Any]]:
    known = [*_OF_GAMES, *_TRAITS, *(key for case in golden.CASES for key in _job(case)[1])]
    condition: dict[str, list[Any]] = {}
    for entry in only:
        key, given, value = entry.partition("=")
        if key not in known:
            raise UserError(f"No job has the setting `{key}`. {suggest(key, known)}")
        condition.setdefault(key, []).extend([YAML(typ="safe").load(value)] if given else [])
    return condition
