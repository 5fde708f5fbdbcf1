"""A digest of the code that a module imports, found by reading it, not by running it."""

import ast
from pathlib import Path

from tdlens.store.records import fingerprint

_ROOT = Path(__file__).parents[2]


def source_file(module: str) -> Path | None:
    """The file of one of this package's modules; None for any other name."""
    if module.partition(".")[0] != "tdlens":
        return None
    base = _ROOT.joinpath(*module.split("."))
    return next((p for p in (base / "__init__.py", base.with_suffix(".py")) if p.is_file()), None)


def imported(entry: str) -> dict[str, ast.Module]:
    """`entry` and every module of this package that it imports, at any depth."""
    found: dict[str, ast.Module] = {}
    waiting = [entry]
    while waiting:
        module = waiting.pop()
        if module in found or (path := source_file(module)) is None:
            continue
        found[module] = ast.parse(path.read_bytes(), str(path))
        waiting.append(module.rpartition(".")[0])
        for node in ast.walk(found[module]):
            if isinstance(node, ast.Import):
                waiting += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                waiting += [f"{node.module}.{alias.name}" for alias in node.names]
                waiting.append(str(node.module))
    return found


class _WithoutProse(ast.NodeTransformer):
    def visit_Expr(self, node: ast.Expr) -> ast.Expr | None:
        return None if isinstance(node.value, ast.Constant) else node


def code_digest(entry: str) -> str:
    """Comments, docstrings and formatting leave it unchanged."""
    trees = imported(entry).items()
    return fingerprint({name: ast.unparse(_WithoutProse().visit(tree)) for name, tree in trees})
