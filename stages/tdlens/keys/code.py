"""The code that a job imports, found by reading it, not by running it."""

import ast
import pkgutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.keys.contents import contents
from tdlens.store.records import checksum, fingerprint

_ROOTS = {"tdlens": Path(__file__).parents[2], plugins.FOLDER.name: plugins.FOLDER.parent}
PLUGIN_DATA = plugins.FOLDER / "data"
"""Files that plug-ins read. Each is an input of every job that uses a plug-in."""


def source_file(module: str) -> Path | None:
    """The file of a module of this package or of `plugins`; None for any other name."""
    # The package's own `__init__` only lists the public names, which would tie all code together.
    if module == "tdlens" or (root := _ROOTS.get(module.partition(".")[0])) is None:
        return None
    base = root.joinpath(*module.split("."))
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


def is_ours(module: str) -> bool:
    return module.startswith("tdlens.")


def _outline(node: Any) -> Any:
    """A syntax tree without its prose, and without the empty fields that Pythons differ in.

    Stored keys hold digests of plug-ins' outlines, so this form can never change.
    """
    if isinstance(node, list):
        prose = [isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant) for n in node]
        return [_outline(item) for item, skip in zip(node, prose, strict=True) if not skip]
    if isinstance(node, ast.JoinedStr):
        return ["f", _outline([part for part in node.values if getattr(part, "value", 0) != ""])]
    if isinstance(node, ast.AST):
        fields = {k: _outline(v) for k, v in ast.iter_fields(node) if v is not None and v != []}
        return [type(node).__name__, fields]
    return repr(node)


@dataclass(frozen=True)
class Module:
    tree: ast.Module
    imports: list[str]

    @cached_property
    def outline(self) -> Any:
        return _outline(self.tree)

    @cached_property
    def digest(self) -> str:
        """Comments, docstrings and formatting leave it unchanged."""
        return fingerprint(self.outline)[:16]


@lru_cache(maxsize=512)
def _parse(module: str, path: Path, text: bytes) -> Module:
    try:
        tree = ast.parse(text, str(path))
    except SyntaxError as error:
        raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from None
    imports = [parent := module.rpartition(".")[0]]
    for node in _run_nodes(tree) if is_ours(module) else ast.walk(tree):
        if isinstance(node, ast.Import):
            imports += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            package = module if path.stem == "__init__" else parent
            # A script may try a relative import first, which fails outside a package.
            with suppress(ImportError):
                origin = resolve_name("." * node.level + (node.module or ""), package)
                imports += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
    if module == "tdlens.probes.registry":  # It imports every file of its folder.
        imports += [f"{parent}.{file.name}" for file in pkgutil.iter_modules([str(path.parent)])]
    return Module(tree, imports)


def _run_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """All but those that only a type checker reads."""
    yield node
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
        children = [*node.orelse]
    for child in children:
        yield from _run_nodes(child)


Stamps = dict[Path, tuple[int, int] | None]


def stamp(path: Path) -> tuple[int, int] | None:
    return ((status := path.stat()).st_mtime_ns, status.st_size) if path.exists() else None


def untouched(stamps: Stamps) -> bool:
    return all(stamp(path) == before for path, before in stamps.items())


class Source:
    """One reading of the code. Each file is read once, and `stamps` tell whether it has changed."""

    def __init__(self) -> None:
        self._modules: dict[str, Module | None] = {}
        self.stamps: Stamps = {}

    def module(self, name: str) -> Module | None:
        if name not in self._modules:
            path = source_file(name)
            self._modules[name] = self.parse(name, path) if path else None
        return self._modules[name]

    def parse(self, name: str, path: Path) -> Module:
        return _parse(name, path, self.watched(path).read_bytes())

    def watched(self, path: Path) -> Path:
        self.stamps.setdefault(path, stamp(path))
        return path

    def imported(self, *entries: str) -> dict[str, Module]:
        """These modules and all that they import at any depth, libraries aside."""
        found: dict[str, Module] = {}
        waiting = list(entries)
        while waiting:
            if (name := waiting.pop()) not in found and (module := self.module(name)):
                found[name] = module
                waiting += module.imports
        return found

    @cached_property
    def plugin_data(self) -> dict[str, str]:
        """Each file that plug-ins may read, with its checksum."""
        return {path.as_posix(): checksum(path) for path in self._data_files()}

    @cached_property
    def plugin_contents(self) -> dict[str, str]:
        """The same, with a digest that saving the file again leaves unchanged."""
        return {path.as_posix(): contents(path) for path in self._data_files()}

    def _data_files(self) -> list[Path]:
        paths = (p for p in PLUGIN_DATA.rglob("[!.]*") if p.is_file() and p.suffix != ".dvc")
        return [self.watched(path) for path in paths]

    def plugged(self, *entries: str) -> dict[str, Module]:
        """Of these modules and what they import, those that lie in the plug-ins' folder."""
        return {name: one for name, one in self.imported(*entries).items() if not is_ours(name)}


def digest(modules: dict[str, Module]) -> str:
    return fingerprint({name: module.digest for name, module in modules.items()})
