"""Commas in lists that may have been meant as part of a number, as in `[1,500, 2,500]`."""

import re

from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from tdlens.params.reading import children, is_number, on_line
from tdlens.params.schema import GROUPS
from tdlens.settings import NUMBER_RULE

_THOUSANDS = re.compile(r"[1-9]\d{0,2}(,\d{3})+(,[1-9]\d{0,2}(,\d{3})+)*")
_DECIMAL = re.compile(r"\d+,\d+(e[-+]?\d+)?", re.IGNORECASE)
_TWO_VALUES = re.compile(r"0,1|0,\d+e-\d+|[1-9]\d*,[1-9]\d*", re.IGNORECASE)
"""Pairs that are common lists, when they are all that the list holds."""
_FRACTIONAL = {
    field.alias or name
    for group in GROUPS
    for name, field in group.model_fields.items()
    if field.annotation is float
}


def doubtful_commas(node: Node) -> list[str]:
    """One message for each such list under this node."""
    found = [message for child in children(node) for message in doubtful_commas(child)]
    for key, value in node.value if isinstance(node, MappingNode) else ():
        if not isinstance(value, SequenceNode) or key.value == "seeds":
            continue
        groups = _unspaced(value)
        if doubtful := [text for text in groups if _is_one_number(text, key.value, len(groups))]:
            *rest, last = doubtful[0].split(",")
            problem = f"in `{key.value}`, `{doubtful[0]}` is read as {', '.join(rest)} and {last}."
            advice = f"If that is meant, put a space after each comma. {NUMBER_RULE}"
            found.append(on_line(value.start_mark, f"{problem} {advice}"))
    return list(dict.fromkeys(found))


def _unspaced(sequence: SequenceNode) -> list[str]:
    """The list's numbers, joined where nothing but a comma parts them."""
    groups: list[list[str]] = []
    end = None
    for item in filter(is_number, sequence.value):
        if item.start_mark.index - 1 != end:
            groups.append([])
        groups[-1].append(item.value)
        end = item.end_mark.index
    return [",".join(group) for group in groups]


def _is_one_number(text: str, key: str, groups: int) -> bool:
    if key in _FRACTIONAL:
        return bool(_DECIMAL.fullmatch(text)) and (groups > 1 or not _TWO_VALUES.fullmatch(text))
    return bool(_THOUSANDS.fullmatch(text))
