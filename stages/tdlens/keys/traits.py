"""Facts about a job's plug-ins, read from their files, for corrections of results to select by."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tdlens import plugins
from tdlens.keys.code import Module, Source

NAMES = (*(f"own_{key}" for key in plugins.KEYS), "hooks", "draws", "wired")

_PYTHON_OR_NUMPY = re.compile(r"(numpy\.)?random(\.(?!default_rng)[a-z*].*)?|.*\.rvs")
_TORCH = re.compile(
    r"torch\.(rand\w*|normal|bernoulli|multinomial|poisson|distributions\..*)"
    r"|.*[._](normal|uniform|orthogonal|bernoulli|exponential|random|sparse)_"
)
_LAYER = re.compile(
    r"torch\.nn\.(\w*Linear|Bilinear|\w*Conv\w+|Embedding\w*|LSTM\w*|GRU\w*|RNN\w*)"
)
_ACTIVATIONS = ("ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Tanh")
_LINKS = ("Sequential", "Linear", "Conv2d", "Flatten", "AvgPool2d", "MaxPool2d")
_Function = (ast.FunctionDef, ast.AsyncFunctionDef)


def plugin_traits(source: Source, settings: Mapping[str, Any]) -> dict[str, bool]:
    """Those of `NAMES` that hold.

    `own_network` and its like: that setting names a plug-in. `hooks`: the objective has a method
    that is handed θ. `draws`: a plug-in may draw from a generator that the first releases left
    unseeded. `wired`: the network may be more than a chain of torch's plain layers.
    """
    found = set()
    for key in plugins.KEYS:
        for path in plugins.named_in({key: settings.get(key)}):
            module, name, _ = plugins.parse(path)
            files = _Files(source.plugged(module).values())
            found.add(f"own_{key}")
            if key == "objective" and files.functions & {"attach", "refresh"}:
                found.add("hooks")
            if _draws(files, key, name):
                found.add("draws")
            if key == "network" and not _is_chain(files, name):
                found.add("wired")
    return dict.fromkeys(sorted(found), True)


def _is_chain(files: "_Files", name: str) -> bool:
    """A `Sequential` of torch's own layers, with a dense hidden one and an activation for each."""
    calls = Counter(used.removeprefix("torch.nn.") for used in files.calls_in(name))
    hidden = calls["Linear"] + calls["Conv2d"] - 1
    return (
        calls.keys() <= {*_ACTIVATIONS, *_LINKS}
        and calls["Linear"] > 1
        and sum(calls[activation] for activation in _ACTIVATIONS) == hidden
    )


def _draws(files: "_Files", key: str, name: str) -> bool:
    """Those releases seeded all three generators for an environment or an expert, and torch's
    once a run's objective and network were built. They drew the network's parameters again."""
    checks = [(files.called(files.on_import), [_PYTHON_OR_NUMPY, _TORCH, _LAYER])]
    if key not in ("environment", "expert"):
        checks.append((files.mentioned(name), [_PYTHON_OR_NUMPY]))
    if key in ("objective", "network"):
        patterns = [_TORCH, _LAYER] if key == "objective" else [_TORCH]
        checks.append((files.called(files.building(name)), patterns))
    return any(p.fullmatch(used) for names, some in checks for used in names for p in some)


class _Files:
    """Which names some code leads to. Definitions are told apart by their last name alone."""

    def __init__(self, modules: Iterable[Module]) -> None:
        self.on_import: list[ast.AST] = []
        self.functions: set[str] = set()
        self._defined: dict[str, list[ast.AST]] = defaultdict(list)
        self._imported: dict[str, set[str]] = defaultdict(set)
        for module in modules:
            self.on_import += _on_import(module.tree)
            for node in ast.walk(module.tree):
                self._note(node)
            for node in module.tree.body:
                if isinstance(node, ast.Assign):
                    self._defined[ast.unparse(node.targets[0])].append(node.value)

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, _Function):
            self.functions.add(node.name)
        if isinstance(node, (*_Function, ast.ClassDef)) and node.name != "__init__":
            self._defined[node.name].append(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            origin = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                self._imported[alias.asname or alias.name].add(origin + alias.name)

    def _meanings(self, written: str) -> set[str]:
        """`np.random.rand` as `numpy.random.rand`. One that was not imported gains a dot."""
        first, dot, rest = written.partition(".")
        starred = {name.removesuffix("*") + written for name in self._imported["*"]}
        return {name + dot + rest for name in self._imported[first]} or {f".{written}", *starred}

    def building(self, name: str) -> list[ast.AST]:
        """The code that a call of this name runs: a function's, or a class's constructors."""
        lasts = (meaning.rpartition(".")[2] for meaning in self._meanings(name))
        nodes: list[ast.AST] = []
        for node in (node for last in lasts for node in self._defined[last]):
            if isinstance(node, ast.ClassDef):
                nodes += [f for f in node.body if getattr(f, "name", "") == "__init__"]
                bases = [base for base in node.bases if not isinstance(base, ast.Call)]
                nodes += [ast.Call(base, [], []) for base in bases]
            else:
                nodes.append(node)
        return nodes

    def calls_in(self, name: str) -> list[str]:
        """Each call that this definition makes itself."""
        nodes = (node for top in self.building(name) for node in ast.walk(top))
        written = (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
        return [meaning for one in written for meaning in self._meanings(one)]

    def called(self, start: list[ast.AST]) -> set[str]:
        """All that this code calls, at any depth."""
        written, waiting = set[str](), list(start)
        while waiting:
            calls = (node for node in ast.walk(waiting.pop()) if isinstance(node, ast.Call))
            for name in {ast.unparse(call.func) for call in calls} - written:
                written.add(name)
                waiting += self.building(name)
        return {meaning for name in written for meaning in self._meanings(name)}

    def mentioned(self, start: str) -> set[str]:
        """All that a definition names, with every method of the classes among them."""
        found, waiting = set[str](), [start]
        while waiting:
            for meaning in self._meanings(waiting.pop()) - found:
                found.add(meaning)
                for part in meaning.split("."):
                    waiting += [name for node in self._defined[part] for name in _names(node)]
        return found


def _names(node: ast.AST) -> Iterator[str]:
    """Whole dotted names only: `np.random.default_rng` does not mention `np.random`."""
    inner = node
    while isinstance(inner, ast.Attribute):
        inner = inner.value
    if inner is not node or isinstance(node, ast.Name):
        yield ast.unparse(node)
    for child in ast.iter_child_nodes(inner):
        yield from _names(child)


def _on_import(scope: ast.Module | ast.ClassDef) -> Iterator[ast.AST]:
    for node in scope.body:
        if isinstance(node, ast.ClassDef):
            yield from _on_import(node)
        elif isinstance(node, _Function):
            yield node.args
        elif not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
            yield node
