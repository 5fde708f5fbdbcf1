"""The `tdlens` command's entry. It picks the copy of the code to run before importing any."""

import os
import sys
from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent


def main() -> None:
    # DVC records the code in the project's own folder. That is not the installed code in a second
    # clone, or in the copy where DVC runs a queued experiment.
    own = Path("stages", _PACKAGE.name).resolve()
    if Path("dvc.yaml").exists() and (own / "cli.py").exists() and own != _PACKAGE:
        paths = filter(None, [str(own.parent), os.environ.get("PYTHONPATH")])
        os.environ["PYTHONPATH"] = os.pathsep.join(paths)
        start = "from tdlens.cli import main; main()"
        safe = ["-P"] if hasattr(sys.flags, "safe_path") else []  # The light install runs on 3.10.
        os.execv(sys.executable, [sys.executable, *safe, "-c", start, *sys.argv[1:]])
    from tdlens.commands import run

    run()
