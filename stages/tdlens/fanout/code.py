"""A digest of the code that a job imports, found by reading it, not by running it."""

import ast
from dataclasses import dataclass
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from tdlens import plugins
from tdlens.errors import UserError
from tdlens.store.records import checksum, fingerprint

_ROOTS = {"tdlens": Path(__file__).parents[2], plugins.FOLDER.name: plugins.FOLDER.parent}
_PLUGIN_DATA = plugins.FOLDER / "data"
"""Files that plug-ins read. Each is an input of every job that uses a plug-in."""


def source_file(module: str) -> Path | None:
    """The file of a module of this package or of `plugins`; None for any other name."""
    # The package's own `__init__` only lists the public names, which would tie all code together.
    if module == "tdlens" or (root := _ROOTS.get(module.partition(".")[0])) is None:
        return None
    base = root.joinpath(*module.split("."))
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


def imported(*entries: str) -> dict[str, ast.Module]:
    """These modules and all that they import at any depth, libraries aside."""
    found: dict[str, ast.Module] = {}
    waiting = list(entries)
    while waiting:
        module = waiting.pop()
        if module in found or (path := source_file(module)) is None:
            continue
        try:
            found[module] = ast.parse(path.read_bytes(), str(path))
        except SyntaxError as error:
            raise UserError(f"{path}, line {error.lineno}: {error.msg}.") from None
        waiting.append(parent := module.rpartition(".")[0])
        for node in ast.walk(found[module]):
            if isinstance(node, ast.Import):
                waiting += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                package = module if path.stem == "__init__" else parent
                origin = resolve_name("." * node.level + (node.module or ""), package)
                waiting += [origin, *(f"{origin}.{alias.name}" for alias in node.names)]
    return found


def _outline(node: Any) -> Any:
    """A syntax tree without its prose, and without the empty fields that Pythons differ in."""
    if isinstance(node, list):
        prose = [isinstance(n, ast.Expr) and isinstance(n.value, ast.Constant) for n in node]
        return [_outline(item) for item, skip in zip(node, prose, strict=True) if not skip]
    if isinstance(node, ast.JoinedStr):
        return ["f", _outline([part for part in node.values if getattr(part, "value", 0) != ""])]
    if isinstance(node, ast.AST):
        fields = {k: _outline(v) for k, v in ast.iter_fields(node) if v is not None and v != []}
        return [type(node).__name__, fields]
    return repr(node)


def _stamp(path: Path) -> tuple[int, int] | None:
    return ((status := path.stat()).st_mtime_ns, status.st_size) if path.exists() else None


@dataclass(frozen=True)
class Code:
    entries: tuple[str, ...]
    digest: str
    """Comments, docstrings and formatting leave it unchanged."""
    stamps: dict[Path, tuple[int, int] | None]

    def is_current(self) -> bool:
        untouched = all(_stamp(path) == stamp for path, stamp in self.stamps.items())
        return untouched or read_code(*self.entries).digest == self.digest


def read_code(*entries: str) -> Code:
    trees = imported(*entries)
    contents = {name: _outline(tree) for name, tree in trees.items()}
    paths = [path for name in trees if (path := source_file(name))]
    if any(name.partition(".")[0] == plugins.FOLDER.name for name in trees):
        data = [p for p in _PLUGIN_DATA.rglob("[!.]*") if p.is_file() and p.suffix != ".dvc"]
        contents |= {path.as_posix(): checksum(path) for path in data}
        paths += data
    return Code(entries, fingerprint(contents), {path: _stamp(path) for path in paths})
