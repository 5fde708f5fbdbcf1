"""The folder `published/`. Each size in it reads as a project does: a `params.yaml`, and `data/`.

Its files are plain ones in git, so that they come with a clone, and `dvc get` and `dvc import`
fetch them from anywhere. Neither could read a DVC remote that lay inside the repository.
"""

import subprocess
from pathlib import Path

from ruamel.yaml import YAML

from tdlens.errors import UserError
from tdlens.params import PATH, load_params
from tdlens.params.schema import Params
from tdlens.store import packs

_IGNORED, _DATA = ".gitignore", "data"


def sizes_in(folder: Path) -> list[str]:
    return sorted(path.parent.name for path in folder.glob(f"*/{PATH}"))


def fix_params(params: Params, size: str, home: Path) -> Params:
    """Write a size's parameters, before any of its results are known. They then never change."""
    sized = {key: value for key, value in params.sizes[size].written().items() if value is not None}
    studies = [study for study in params.studies if study in sized["studies"]]
    if not studies:
        raise UserError(f"Size `{size}` has none of the `studies` that are switched on.")
    sized["studies"] = {study: sized["studies"][study] for study in studies}
    fixed = params.written() | {
        "size": size,
        "studies": studies,
        "sizes": {size: sized},
        "execution": {},
    }
    yaml, path = YAML(typ="safe", pure=True), home / PATH
    if path.exists():
        if yaml.load(path) != fixed:
            raise UserError(
                f"{path} was begun with other parameters than {PATH} has now. Restore those, "
                "or publish these under another size's name."
            )
        return load_params(path)
    home.mkdir(parents=True, exist_ok=True)
    # A record holds its files' checksums, which a changed line ending would fail.
    (home / ".gitattributes").write_text("/data/** -text\n")
    # A block's list of labels follows the order of its keys.
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.dump(fixed, path)
    try:
        return load_params(path)
    except UserError:  # As when a hypothesis names an arm of another size.
        path.unlink()
        raise


def is_packed(home: Path) -> bool:
    return (home / _IGNORED).exists()


def keep_packed(home: Path) -> None:
    """From now on git holds the replicates' archives, and not the files that they unpack to."""
    (home / _IGNORED).write_text("/data/\n")


def commit(home: Path, message: str) -> None:
    """This folder's results alone, if they have changed, whatever git is told to ignore."""
    held = (_IGNORED, packs.FOLDER) if is_packed(home) else (_DATA,)
    ours = [name for name in (PATH.name, ".gitattributes", *held) if (home / name).exists()]
    if not is_packed(home) or not _git(home, "ls-files", paths=[_DATA]):
        _commit(home, message, ours)
        return
    # It was begun unpacked. git commits the removal of named files only if they are not there.
    aside = (home / _DATA).rename(home / f".{_DATA}")
    try:
        _commit(home, message, [*ours, _DATA])
    finally:
        aside.rename(home / _DATA)


def _commit(home: Path, message: str, paths: list[str]) -> None:
    _git(home, "add", "--all", "--force", paths=paths)
    if _git(home, "status", "--porcelain", paths=paths):
        _git(home, "commit", "--quiet", "--message", message, paths=paths)


def _git(home: Path, *arguments: str, paths: list[str]) -> str:
    command = ["git", *arguments, "--", *paths]
    done = subprocess.run(command, cwd=home, capture_output=True, text=True, check=False)
    if done.returncode:
        raise UserError(f"git could not commit {home}. Its files are kept.\n{done.stderr}")
    return done.stdout
