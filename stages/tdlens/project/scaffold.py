"""A project outside the checkout, where DVC cannot see the code that it runs.

Such a project's first stage mirrors the installed package as a tree of checksums, and the other
stages depend on that tree as they do on the source in the checkout.
"""

import shutil
import subprocess
from pathlib import Path

from tdlens.errors import UserError
from tdlens.store.records import checksum

_PACKAGE = Path(__file__).parents[1]
_STAMPS = Path("stages", "installed")
_COPIED = (
    *(".dvc/.gitignore", ".dvc/config", ".dvcignore", "params.yaml", "reports/.gitignore"),
    *("data/.gitignore", "data/.checked/.gitignore", "data/imported/.gitignore"),
    *(f"stages/plugins/{name}.py" for name in ("__init__", "hl_gauss", "n_step")),
)
_STAMP_STAGE = f"""stages:
  stamp:
    desc: Notice an upgrade of tdlens.
    cmd: tdlens stamp
    always_changed: true
    outs:
      - {_STAMPS.as_posix()}: {{cache: false}}

"""


def create_project(folder: Path) -> None:
    # A wheel carries the template; an editable install finds it in the checkout.
    template = next(p for p in (_PACKAGE / "template", _PACKAGE.parents[1]) if p.is_dir())
    texts = {name: (template / name).read_text("utf-8") for name in (*_COPIED, "dvc.yaml")}
    pipeline = texts["dvc.yaml"].replace("stages/tdlens", f"{_STAMPS.as_posix()}/tdlens")
    texts["dvc.yaml"] = pipeline.replace("stages:\n", _STAMP_STAGE, 1)
    texts["stages/.gitignore"] = f"/{_STAMPS.name}/\n__pycache__/\n"
    if taken := [name for name in texts if (folder / name).exists()]:
        raise UserError(f"{folder / taken[0]} exists already. Choose a new folder.")
    for name, text in texts.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True)


def write_stamps() -> None:
    shutil.rmtree(_STAMPS, ignore_errors=True)
    for path in [*_PACKAGE.rglob("*.py"), *_PACKAGE.rglob("*.html")]:
        if not path.is_relative_to(_PACKAGE / "template"):
            stamp = _STAMPS / path.relative_to(_PACKAGE.parent)
            stamp.parent.mkdir(parents=True, exist_ok=True)
            stamp.write_text(f"# {checksum(path)}\n")
