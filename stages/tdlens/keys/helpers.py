"""Helpers: the code that plug-ins import from outside their own folder.

A loose module counts by its syntax tree, and its imports are followed. An installed package counts
whole, with the packages that it requires. Python's library and tdlens's own do not count.
"""

import ast
import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from importlib.machinery import all_suffixes
from importlib.metadata import Distribution, distributions
from importlib.util import find_spec
from pathlib import Path

from tdlens import plugins
from tdlens.keys.code import Module, Source
from tdlens.store.records import checksum, fingerprint

_LIBRARIES = {
    **{name: name for name in ("tdlens", "dvc", "filelock", "gymnasium", "h5py", "jinja2")},
    **{name: name for name in ("matplotlib", "minari", "minatar", "numpy", "polars", "psutil")},
    **{name: name for name in ("pydantic", "safetensors", "scipy", "submitit", "torch", "tqdm")},
    **{name: name for name in ("typer", "typing_extensions", "ale_py")},
    **{"cv2": "opencv_python_headless", "PIL": "pillow", "ruamel": "ruamel_yaml"},
}
"""tdlens's own, as they are imported and as they are installed. A change here changes keys."""
_BY_NAME = ("import_module", "__import__")
_UNREADABLE = re.compile(
    r"sys\.path|from sys import|import_module|__import__|spec_from_file_location|SourceFileLoader"
    r"|addsitedir|run_path"
)
"""What code finds by these means is known only by running it."""


def helpers(source: Source, named: Sequence[str]) -> dict[str, str]:
    """A digest of each helper of these plug-in modules."""
    folders = [plugins.FOLDER.parent.resolve()]
    found, unreadable = _follow(source, named, folders)
    if unreadable:
        added, imported = _watch_import(named)
        found, _ = _follow(source, [*named, *imported], [*folders, *added])
    inside = source.plugged(*named)
    return {name: digest for name, digest in sorted(found.items()) if name not in inside}


def _follow(
    source: Source, names: Sequence[str], folders: list[Path]
) -> tuple[dict[str, str], bool]:
    """What these modules lead to; and whether any of it imports by means that cannot be read."""
    found: dict[str, str] = {}
    waiting, seen, unreadable = list(names), {""}, False
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        top = name.partition(".")[0]
        waiting.append(name.rpartition(".")[0])
        if top in _LIBRARIES or top in sys.stdlib_module_names:
            continue
        if not (path := _locate(name, folders)):
            continue
        if package := _installed(name, path):
            found |= _packages(source, package, found)
        elif path.suffix != ".py":
            found[name] = checksum(source.watched(path))
        else:
            module = source.parse(name, path)
            found[name] = module.digest
            waiting += [*module.imports, *_named_imports(module)]
            unreadable |= bool(_UNREADABLE.search(ast.unparse(module.tree)))
    return found, unreadable


def _locate(name: str, folders: list[Path]) -> Path | None:
    """A module's file, in these folders or else where Python looks. Nothing is imported."""
    parts = name.split(".")
    bases = [folder.joinpath(*parts) for folder in folders]
    if parts[0] not in (plugins.FOLDER.name, "__main__") and (spec := find_spec(parts[0])):
        if spec.origin and spec.has_location and len(parts) == 1:
            return _file_among(bases) or Path(spec.origin).absolute()
        homes = spec.submodule_search_locations or ()
        bases += [Path(home, *parts[1:]).absolute() for home in homes]
    return _file_among(bases)


def _file_among(bases: list[Path]) -> Path | None:
    endings = ("/__init__.py", *all_suffixes())
    files = (Path(f"{base}{ending}") for base in bases for ending in endings)
    return next((file for file in files if file.is_file()), None)


def _named_imports(module: Module) -> Iterator[str]:
    """As in `import_module("helper")`."""
    for node in ast.walk(module.tree):
        match node:
            case ast.Call(args=[ast.Constant(str(name)), *_]) if not name.startswith("."):
                if ast.unparse(node.func).endswith(_BY_NAME):
                    yield name


def _watch_import(named: Sequence[str]) -> tuple[list[Path], list[str]]:
    """Import plug-ins in a process of their own: the folders they add, and the modules they run."""
    script = Path(__file__).with_name("watch_import.py")
    search = json.dumps([str(plugins.FOLDER.parent.resolve()), *sys.path])
    command = [sys.executable, "-P", str(script), search, *named]
    answer = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    folders, modules = json.loads(answer.splitlines()[-1])
    return [Path(folder) for folder in folders], modules


def _installed(name: str, path: Path) -> Distribution | None:
    """The package that an installer put this file there for. An editable one has none."""
    root = path.parents[name.count(".") + (path.stem == "__init__")]
    row = f"\n{path.relative_to(root).as_posix()},"
    packages = distributions(path=[str(root)])
    return next((one for one in packages if row in f"\n{one.read_text('RECORD')}"), None)


def _plain(package: str) -> str:
    return re.sub(r"[-_.]+", "_", package).lower()


def _packages(source: Source, first: Distribution, known: dict[str, str]) -> dict[str, str]:
    """This package by its version and its Python files, and those that it always requires."""
    found: dict[str, str] = {}
    waiting = [first]
    while waiting:
        package = waiting.pop()
        name = _plain(package.metadata["Name"])
        if name in _LIBRARIES.values() or (label := f"package {name}") in known | found:
            continue
        # Scripts lie outside the package's folder, and name this machine's Python.
        listed = [f for f in package.files or () if f.suffix == ".py" and f.parts[0] != ".."]
        paths = {file.as_posix(): Path(str(file.locate())) for file in listed}
        sums = {file: checksum(source.watched(p)) for file, p in paths.items() if p.is_file()}
        found[label] = fingerprint([package.version, sums])[:16]
        for requirement in package.requires or ():
            if ";" not in requirement:
                waiting += distributions(name=re.split(r"[^\w.-]", requirement)[0])
    return found
