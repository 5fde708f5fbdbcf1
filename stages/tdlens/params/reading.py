"""From the file's bytes to plain values. A fault in the YAML gets a message with its line."""

import re
import reprlib
from functools import partial
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from tdlens.errors import UserError
from tdlens.settings import NUMBER_RULE, explained

PATH = Path("params.yaml")
MAX_BYTES = 2**20
MAX_DEPTH = 50
MAX_VALUES = 1_000_000

at = partial(explained, str(PATH))
"""Turns a failed check into a message about this key of the file."""

_NUMBERS = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float")


def read_yaml(path: Path, strict: bool = True) -> tuple[Any, Node]:
    """The file's values, and the tree of nodes that knows how each was typed.

    It is decoded and parsed as by DVC. Only `strict` refuses more than DVC does.
    """
    if not path.is_file():
        raise UserError(f"There is no {path} here. Run this in the project's top folder.")
    if path.stat().st_size > MAX_BYTES:
        raise UserError(f"{path} is larger than {MAX_BYTES // 2**20} MiB. Use lists in blocks.")
    yaml = YAML(typ="safe", pure=True)
    if strict:
        yaml.Composer, yaml.Constructor = _Composer, _Constructor
    try:
        if (tree := yaml.compose(text := path.read_text("utf-8"))) is None:
            raise UserError(f"{path} has no settings. `tdlens init` writes a new one.")
        return yaml.constructor.construct_document(tree), tree
    except MarkedYAMLError as error:
        problem = f"this is not valid YAML: {error.problem}"
        if error.context and error.context_mark:
            problem += f" ({error.context} that starts on line {error.context_mark.line + 1})"
        message = on_line(error.problem_mark or error.context_mark, f"{problem}.")
        raise UserError("\n".join([message, *odd_spaces(path)[:1]])) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{PATH}, line {line}: this is not UTF-8, which DVC needs. Save the file as UTF-8."
        ) from None
    except ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise UserError(
            f"{PATH}, line {line}: YAML does not allow the character U+{error.character:04X}. "
            "Delete it, and see that the file is saved as UTF-8."
        ) from None
    except AssertionError:  # That is how the parser refuses a version.
        raise UserError(f"{PATH}: DVC cannot read this version. Delete the `%YAML` line.") from None


def odd_spaces(path: Path) -> list[str]:
    """A message for each line with a space that looks plain, but that YAML does not take as one."""
    return [
        f"{PATH}, line {number}: this line has a {name}. Type plain spaces in its place."
        for number, line in enumerate(path.read_bytes().splitlines(), start=1)
        for pattern, name in ((rb"[^#]*\xc2\xa0", "no-break space"), (rb" *\t", "tab"))
        if re.match(pattern, line)
    ]


def on_line(mark: Any, problem: str) -> str:
    return f"{PATH}, line {mark.line + 1}: {problem}"


def is_number(node: Node) -> bool:
    return isinstance(node, ScalarNode) and node.tag in _NUMBERS


def children(node: Node) -> list[Node]:
    if isinstance(node, MappingNode):
        return [part for pair in node.value for part in pair]
    return list(node.value) if isinstance(node, SequenceNode) else []


class _Composer(Composer):
    """Measures each node as if its aliases were written out, without writing them out."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._open = 0
        self._extents: dict[Node, tuple[int, int]] = {}
        """Each finished node's depth, and its number of values."""

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark = self.parser.peek_event().start_mark
        too_deep = f"lists and mappings may nest at most {MAX_DEPTH} deep."
        if self._open > MAX_DEPTH:
            raise UserError(on_line(mark, too_deep))
        self._open += 1
        node = super().compose_node(parent, index)
        self._open -= 1
        if node.end_mark is None:
            raise UserError(on_line(mark, "an alias may not lie inside the value that it names."))
        if node not in self._extents:
            inner = [self._extents[child] for child in children(node)]
            depth = max((depth + 1 for depth, _ in inner), default=0)
            self._extents[node] = depth, 1 + sum(values for _, values in inner)
            if isinstance(node, MappingNode):
                _check_keys(node)
        depth, values = self._extents[node]
        if self._open + depth > MAX_DEPTH:
            raise UserError(on_line(mark, too_deep))
        if values > MAX_VALUES:
            problem = f"with its aliases written out, the file may hold {MAX_VALUES:,} values."
            raise UserError(on_line(mark, f"{problem} This holds more."))
        return node


def _check_keys(mapping: MappingNode) -> None:
    for (_, value), (key, nothing) in zip(mapping.value, mapping.value[1:], strict=False):
        if mapping.flow_style and is_number(value) and is_number(key) and not nothing.value:
            problem = f"the comma splits `{value.value},{key.value}` in two. {NUMBER_RULE}"
            raise UserError(on_line(key.start_mark, problem))
    lines: dict[str, int] = {}
    for key, value in mapping.value:
        if not isinstance(key, ScalarNode):
            problem = "a key must be a word, not a list or a mapping."
            raise UserError(on_line(key.start_mark, problem))
        # The parser sees no repeat beside `<<`, and drops the first value in silence.
        if key.value in lines:
            problem = f"duplicate key `{key.value}`, which line {lines[key.value]} has already."
            raise UserError(on_line(key.start_mark, f"{problem} {_merging(key.value, value)}"))
        lines[key.value] = key.start_mark.line + 1


def _merging(key: str, value: Node) -> str:
    if key == "<<":
        return "To merge several mappings, write `<<: [*first, *second]`."
    if isinstance(value, MappingNode):
        advice = f"To merge them, move this one's entries under the first `{key}:`"
        if key == "studies":
            advice = "To merge them, move these studies under the `studies:` of a size in `sizes`"
        return f"{advice}, and delete this one."
    if isinstance(value, SequenceNode):
        return "To merge them, add this list's items to the first list, and delete this one."
    return "Keep the value that you want in the first, and delete this one."


class _Constructor(SafeConstructor):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError):
            kind = node.tag.rpartition(":")[2].replace("timestamp", "date")
            problem = f"YAML takes {reprlib.repr(node.value)} for a value of type {kind}, but it is"
            advice = "not a valid one. Correct it, or put it in quotes if it is text."
            raise UserError(on_line(node.start_mark, f"{problem} {advice}")) from None
