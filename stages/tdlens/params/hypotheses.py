"""The `hypotheses` section, and the names by which it knows arms."""

import re
from collections.abc import Iterable

from tdlens.params.reading import at
from tdlens.params.schema import Params
from tdlens.params.studies import Condition, conditions
from tdlens.settings import suggest


def _names(study: str, condition: Condition) -> list[str]:
    names = [name for name in (condition.label, *condition.aliases, condition.name) if name]
    return [*names, *(f"{study}/{name}" for name in names)]


Place = tuple[str, Condition]


def find_arm(name: str, among: Iterable[Place]) -> Place | None:
    """The arm that a label or a run's name means, with or without `study/` before it."""
    found = [(study, one) for study, one in among if name in _names(study, one)]
    if any(one.arm != found[0][1].arm for _, one in found):
        spelt = " or ".join(dict.fromkeys(f"`{study}/{one.name}`" for study, one in found))
        raise ValueError(f"`{name}` names several arms. Label each differently, or write {spelt}.")
    return found[0] if found else None


def no_such_arm(name: str, among: Iterable[Place]) -> str:
    known = dict.fromkeys(one.label or one.name for _, one in among)
    return f"no arm is called `{name}`. {suggest(name, known)}"


def places(params: Params, size: str, studies: Iterable[str] | None = None) -> list[Place]:
    """The arms of a size's studies, or of those named."""
    blocks = params.sizes[size].studies
    return [
        (study, condition)
        for study in (blocks if studies is None else studies)
        for block in blocks[study]
        for condition in conditions(params, size, block)
    ]


def check_hypotheses(params: Params) -> None:
    """An arm may belong to a study or a size that is switched off; it is then not tested."""
    for name, hypothesis in (params.hypotheses or {}).items():
        with at(f"hypotheses.{name}"):
            if re.fullmatch(r"[GIRX]\d+[a-z]?", name):
                raise ValueError("names like this belong to the built-in claims. Choose another.")
            on = places(params, params.size, params.studies)
            found = [find_arm(arm, on) for arm in hypothesis.arms]
            for arm, place in zip(hypothesis.arms, found, strict=True):
                every = (other for size in params.sizes for other in places(params, size))
                if not place and not any(arm in _names(*other) for other in every):
                    raise ValueError(no_such_arm(arm, on))
            if found[0] and found[1] and found[0][1].arm == found[1][1].arm:
                raise ValueError("its two arms are the same runs.")
