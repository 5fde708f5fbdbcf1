"""`tdlens vouch`: say that the present code gives the results that are stored, or corrects them."""

from collections.abc import Iterator, Sequence
from typing import Any

from ruamel.yaml import YAML

from tdlens.errors import UserError
from tdlens.fanout.worker import claim_device
from tdlens.keys.code import digest
from tdlens.keys.identity import Identities, facts
from tdlens.keys.vouched import PATH, Correction, Vouched
from tdlens.migrations import settings as table
from tdlens.planning.survey import KINDS
from tdlens.probes.registry import BUILT_IN
from tdlens.project.vouching import golden
from tdlens.settings import Values, suggest


def present_modules(identities: Identities) -> dict[str, str]:
    each = (identities.modules(job.kind) for job in KINDS.values())
    return dict(sorted((name, one.digest) for modules in each for name, one in modules.items()))


def new_settings() -> dict[str, Values]:
    """Those that stored records lack, and the migration does not know yet, with their defaults.

    A new probe was off in stored runs, whatever its default.
    """
    groups = ((kind, group) for kind, job in KINDS.items() for group in job.groups().values())
    batch = table.unlisted((kind, group.defaults()) for kind, group in groups)
    runs = batch.get("run", {})
    runs |= {key: type(runs[key])(0) for key in {probe.switch for probe in BUILT_IN} & runs.keys()}
    return batch


def vouch(why: str = "", kinds: Sequence[str] = (), only: Sequence[str] = ()) -> Iterator[str]:
    """Yields what there is to say. With `why`, the code corrects the results of some jobs."""
    if (kinds or only) and not why:
        raise UserError("`--kind` and `--only` go with `--corrects`.")
    if unknown := sorted(set(kinds) - set(KINDS)):
        raise UserError(f"There is no kind of job `{unknown[0]}`. {suggest(unknown[0], KINDS)}")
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
        code = {kind: digest(identities.modules(KINDS[kind].kind)) for kind in touched}
        corrections = [*corrections, correction := Correction(why=why, code=code, only=condition)]
        jobs = {case: (golden.CASES[case][0], facts(golden.settings_of(case))) for case in moved}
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
        table.append(new)
        listed = ", ".join(f"`{k}: {v}`" for values in new.values() for k, v in values.items())
        yield f"Stored results count as made with {listed}, as {table.PATH} now says."
    if why:
        yield f"Raised the results version of these kinds of job: {', '.join(touched)}."
    yield f"Vouched for this code in {PATH}. Commit it with your edit."


def _condition(only: Sequence[str]) -> dict[str, list[Any]]:
    known = ["expert", *(key for case in golden.CASES for key in facts(golden.settings_of(case)))]
    condition: dict[str, list[Any]] = {}
    for entry in only:
        key, given, value = entry.partition("=")
        if key not in known:
            raise UserError(f"No job has the setting `{key}`. {suggest(key, known)}")
        condition.setdefault(key, []).extend([YAML(typ="safe").load(value)] if given else [])
    return condition
