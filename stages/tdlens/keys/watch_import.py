"""A script: import plug-ins, and print the folders and the modules that their code reaches for.

Its arguments are Python's search path, as JSON, and the plug-ins' modules.
"""

import contextlib
import importlib
import json
import sys
import sysconfig
import traceback
from pathlib import Path
from typing import Any

_PYTHON = ("<", sysconfig.get_path("stdlib"))
_TDLENS = str(Path(__file__).parents[1])


def _is_installed(file: str) -> bool:
    return "site-packages" in file or "dist-packages" in file or file.startswith(_TDLENS)


def _asked_by_user() -> bool:
    """Whether the nearest caller, Python's own library aside, is no installed package."""
    callers = (frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._getframe(2)))
    outside = (file for file in callers if _is_installed(file) or not file.startswith(_PYTHON))
    return not _is_installed(next(outside, _TDLENS))


def main(search: list[str], modules: list[str]) -> None:
    sys.path[:], files = search, list[Path]()

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "exec" and _asked_by_user():
            files.append(Path(getattr(arguments[0], "co_filename", "")).resolve())

    sys.addaudithook(note)
    for module in modules:
        with contextlib.suppress(Exception, SystemExit):  # `tdlens check` says what is wrong.
            importlib.import_module(module)
    folders = [Path(folder).resolve() for folder in sys.path if folder not in search]
    names = []
    for file in [file for file in files if file.is_file()]:
        roots = [root for folder in sys.path if file.is_relative_to(root := Path(folder).resolve())]
        if not roots:
            folders.append(file.parent)
        within = file.relative_to(max(roots, default=file.parent)).with_suffix("")
        names.append(".".join(within.parts).removesuffix(".__init__"))
    print(f"\n{json.dumps([[str(folder) for folder in folders], names])}")


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), sys.argv[2:])
