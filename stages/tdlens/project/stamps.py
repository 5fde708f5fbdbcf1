"""How DVC sees code that lies outside the project: installed tdlens, and plug-ins' helpers.

In a clone, stages depend on `stages/imports.yaml`. While it lists any helper, its `watched` gives
`dvc.yaml` a stage that always runs, and writes it afresh. Without any, `dvc status` can say that
all is up to date. In a project of `tdlens init`, they depend on a stamp that is always written.
"""

import json
import shutil
from pathlib import Path

from ruamel.yaml import YAML

from tdlens import plugins
from tdlens.fanout.expert_files import expert_files
from tdlens.keys.code import Source
from tdlens.keys.helpers import helpers
from tdlens.params.games import environment_of, own_game
from tdlens.params.schema import Params
from tdlens.params.studies import expand
from tdlens.project.dependencies import FOLDER
from tdlens.store.records import checksum, fingerprint

PATH = Path("stages", "imports.yaml")
STAMPS = Path("stages", "installed")
_PACKAGE = Path(__file__).parents[1]
_HEAD = "# What your plug-ins import from outside their folder. tdlens writes it; commit it.\n"


def imported(params: Params) -> dict[str, str]:
    """A digest of each helper of the present size's plug-ins, and of its experts' files."""
    size = params.size
    users = [own_game(params, game).plain() for game in params.sizes[size].games]
    users += [r.condition.values for s in params.studies for r in expand(params, size, s)]
    named = {plugins.parse(path)[0] for user in users for path in plugins.named_in(user)}
    found = helpers(Source(), sorted(named))
    for game in params.sizes[size].games:
        if expert := own_game(params, game).expert:
            loaded = expert_files(environment_of(params, game).relevant() | {"expert": expert})
            found |= {f"{game}: {name}": digest for name, digest in loaded.inputs.items()}
    return found


def write_imports(params: Params) -> None:
    """A project that `tdlens init` made has no such file: its stamps hold the digests."""
    if PATH.exists():
        found = imported(params)
        watched = ["helpers"] if found else []
        text = f"{_HEAD}watched: {json.dumps(watched)}\nhelpers: {json.dumps(found)}\n"
        PATH.write_text(text, encoding="utf-8")


def write_stamps(params: Params) -> None:
    """Write the code's checksum at each path under `stages/installed` that `dvc.yaml` names.

    That is one path, unless the project began with a release that mirrored its own folders there.
    """
    code = sorted(p for p in _PACKAGE.rglob("*.*") if p.suffix in (".py", ".html", ".json"))
    whole = fingerprint({p.relative_to(_PACKAGE).as_posix(): checksum(p) for p in code})
    whole = fingerprint([whole, imported(params)])
    shutil.rmtree(STAMPS, ignore_errors=True)
    stages = YAML(typ="safe").load(Path("dvc.yaml"))["stages"].values()
    deps = {Path(dep) for stage in stages for dep in stage.get("do", stage).get("deps", ())}
    for dep in sorted(dep for dep in deps if dep.is_relative_to(STAMPS)):
        stamp = dep if dep.suffix else dep / "checksum"
        stamp.parent.mkdir(parents=True, exist_ok=True)
        stamp.write_text(f"# {whole}\n")
    # A project's own `check` may not depend on the code. It also runs when its output changes.
    shutil.copytree(STAMPS, FOLDER / "installed", dirs_exist_ok=True)
