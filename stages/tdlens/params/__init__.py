"""Reading `params.yaml` as DVC does, and checking all of it before any work starts."""

from collections.abc import Sequence
from pathlib import Path

from tdlens.errors import UserError
from tdlens.params.checks import check_params
from tdlens.params.commas import doubtful_commas
from tdlens.params.limits import check_limits
from tdlens.params.reading import PATH, odd_spaces, read_yaml
from tdlens.params.runs import check_labels, check_runs
from tdlens.params.schema import Params
from tdlens.settings import suggest

__all__ = ["PATH", "Params", "load_params"]


def load_params(
    path: Path = PATH, size: str | None = None, study: Sequence[str] = (), strict: bool = True
) -> Params:
    """The file's contents, once every key of every size has been checked.

    It must have the size, and the studies of that size, that the caller is about to look up. Only
    those, and the studies that are switched on, must be able to run.

    The file of a past revision cannot be mended. Without `strict`, it may repeat a key or a label.
    """
    content, tree = read_yaml(path, strict)
    try:
        params = check_params(content)
    except UserError as error:
        if spaces := odd_spaces(path):
            raise UserError(spaces[0]) from None
        # `lambda: [0,5]` is refused for its 5, but the comma is the likely cause.
        raise UserError("\n".join([str(error), *doubtful_commas(tree)[:1]])) from None
    size = params.size if size is None else size
    if size not in params.sizes:
        raise UserError(f"{path} has no size `{size}`. {suggest(size, params.sizes)}")
    for name in study:
        if name not in (known := params.sizes[size].studies):
            raise UserError(f"Size `{size}` has no study `{name}`. {suggest(name, known)}")
    check_runs(params, size, names := study or params.studies)
    check_limits(params, size, names)
    if strict:
        check_labels(params, size, names)
    return params
