"""What a report was made with: commits, libraries and parameters."""

import io
import subprocess
from collections import Counter
from pathlib import Path

from ruamel.yaml import YAML

from tdlens.params import PATH
from tdlens.params.schema import Params
from tdlens.report.loading.results import Results

_PACKAGE = Path(__file__).parents[2]


def commits() -> dict[str, str]:
    return {PATH.name: commit_of(PATH), "tdlens": commit_of(_PACKAGE)}


def commit_of(path: Path) -> str:
    """The present commit of the repository that holds a file or a folder."""

    def git(*arguments: str) -> str:
        command = ["git", "--no-optional-locks", *arguments]
        done = subprocess.run(command, cwd=path.parent, capture_output=True, check=False)
        return "" if done.returncode else done.stdout.decode(errors="replace").strip()

    if not git("ls-tree", "HEAD", "--", path.name):
        return "none: it is not committed to git"
    commit = git("rev-parse", "HEAD")
    if git("status", "--porcelain", "--", path.name):
        return f"{commit}, with uncommitted edits"
    return commit


def made_with(results: Results) -> dict[str, Counter[str]]:
    """The device and each library, with how many jobs used each of its values."""
    jobs = [*results.experts.values(), *(run for _, run in results.every_run())]
    used: dict[str, Counter[str]] = {}
    for record in {job.record.key: job.record for job in jobs}.values():
        for name, value in ({"device": record.device} | record.versions).items():
            used.setdefault(name, Counter())[value] += 1
    return used


def settings(params: Params, size: str) -> str:
    """The parameters that decided these results; how the work was spread did not."""
    shown = {
        key: value for key, value in params.written().items() if key not in ("execution", "sizes")
    }
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.dump(shown | {"size": size, "sizes": {size: params.sizes[size].written()}}, text)
    return text.getvalue()
