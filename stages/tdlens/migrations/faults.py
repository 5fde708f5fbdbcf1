"""Which jobs of the two releases may be wrong. One that cannot be shown to be right counts too."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cache, partial

from tdlens import plugins
from tdlens.envs.settings import MINATAR, Game
from tdlens.jobs import JobSettings
from tdlens.keys.code import Source
from tdlens.keys.helpers import helpers
from tdlens.keys.identity import some_of

_PYTHON_OR_NUMPY = r"random|rvs"
_TORCH = (
    r"rand\w*|multinomial|distributions|\w*(normal|uniform|orthogonal|bernoulli|poisson)_?"
    r"|(exponential|sparse)_"
)
_LAYER = r"\w*Linear|Bilinear|\w*Conv\w*\dd|Embedding\w*|LSTM\w*|GRU\w*|RNN\w*"
_OWN_GENERATOR = ("default_rng", "Generator", "RandomState", "Random", "SeedSequence")
_ACTIVATIONS = ("ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Tanh")
_LINKS = ("Sequential", "Linear", "Conv2d", "Flatten", "AvgPool2d", "MaxPool2d")


class Faults:
    def __init__(self, source: Source) -> None:
        self._helpers = cache(partial(helpers, source))
        self._plugin = cache(partial(_Plugin, source))
        self._misplayed = cache(_misplayed)

    def of(self, settings: JobSettings, first_release: bool) -> Iterator[str]:
        """Why this release computes a stored job again."""
        values = settings.plain()
        own = [
            (key, self._plugin(path))
            for key in plugins.KEYS
            for path in plugins.named_in({key: values.get(key)})
        ]
        if first_release and any(key == "objective" and one.has_hooks() for key, one in own):
            yield "an objective that is handed the online network no longer trains on stale targets"
        if first_release and self._misplayed(Game.pick(values)):
            yield (
                "an environment's episodes now keep to max_steps, keep a grid's codes, and depend "
                "on their seed alone"
            )
        if any(one.may_draw(key) for key, one in own):
            yield "a plug-in's draws from Python, NumPy and torch now follow from the job's seed"
        if any(key == "network" and not one.is_chain() for key, one in own):
            yield "rank, the dormant share and the penalty now cover all of a plug-in network"
        if found := self._helpers(settings.plugin_modules()):
            yield f"their keys now cover what their plug-ins import ({some_of(list(found))})"


def _misplayed(game: Game) -> bool:
    """The first release kept an id's own time limit, greyed grids of codes, did not seed the global
    generators, and let `reset` leave state behind.

    The second gave a job that none of this touched the very same record, so only the environment
    can tell. It is opened only if the first release could have played it.
    """
    name = game.environment or ""
    newer = game.observations != "auto" or not game.remake
    if not name or newer or plugins.is_id(name) or name.startswith(MINATAR):
        return False
    import gymnasium

    from tdlens.envs.games import OwnEnvironment
    from tdlens.envs.generators import Generators
    from tdlens.envs.quirks import episode_start, repeats

    with plugins.afresh(), plugins.blamed_on(f"The environment `{name}`"):
        env = OwnEnvironment(game.but(remake=False))
        spec = None if plugins.is_plugin(name) else env.env.spec
        limit = gymnasium.spec(spec.id).max_episode_steps if spec else None
        if env.observe.kind == "grid" or (game.has_own_limit and limit and limit < game.max_steps):
            return True
        for seed in range(40):
            episode_start(env, seed)
            used = (env.built_with, env.generators)
            if any(isinstance(one, Generators) and one.drawn_from for one in used):
                return True
        return not repeats(env, 40)


class _Plugin:
    """What a plug-in's code mentions. Definitions are told apart by their last name alone."""

    def __init__(self, source: Source, path: str) -> None:
        module, self._name, _ = plugins.parse(path)
        self._trees = [one.tree for one in source.plugged(module).values()]
        self._defined: dict[str, list[ast.AST]] = defaultdict(list)
        self._on_import: list[ast.AST] = []
        for node in (node for tree in self._trees for node in tree.body):
            if isinstance(node, ast.FunctionDef | ast.ClassDef):
                self._defined[node.name].append(node)
                self._on_import += _run_on_import(node)
            elif isinstance(node, ast.Import | ast.ImportFrom):
                for alias in node.names:
                    whole = f"{getattr(node, 'module', None) or ''}.{alias.name}"
                    meaning = ast.parse(whole.strip(".*") or "_")
                    if alias.name == "*":
                        self._on_import.append(meaning)
                    self._defined[alias.asname or alias.name].append(meaning)
            elif not (isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)):
                self._on_import.append(node)

    def has_hooks(self) -> bool:
        nodes = (node for tree in self._trees for node in ast.walk(tree))
        return any(
            isinstance(n, ast.FunctionDef) and n.name in ("attach", "refresh") for n in nodes
        )

    def may_draw(self, key: str) -> bool:
        """The releases seeded every generator for an environment or an expert, and torch's once a
        run's objective and network were built. They drew the network's parameters again."""
        anything = f"{_PYTHON_OR_NUMPY}|{_TORCH}|{_LAYER}"
        calls = [n for top in self._on_import for n in ast.walk(top) if isinstance(n, ast.Call)]
        if self._mentions([call.func for call in calls], anything):
            return True
        if key in ("environment", "expert"):
            return False
        unseeded = {"objective": anything, "network": f"{_PYTHON_OR_NUMPY}|{_TORCH}"}
        start = [ast.Name(self._name), *self._on_import]
        return self._mentions(start, unseeded.get(key, _PYTHON_OR_NUMPY))

    def is_chain(self) -> bool:
        """A `Sequential` of torch's layers, with a dense hidden one and an activation for each."""
        nodes = (node for top in self._defined[self._name] for node in ast.walk(top))
        written = (ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call))
        calls = Counter(name.removeprefix("torch.").removeprefix("nn.") for name in written)
        ours = {node.name for tree in self._trees for node in tree.body if hasattr(node, "name")}
        return (
            calls.keys() <= {*_ACTIVATIONS, *_LINKS} - ours
            and calls["Linear"] > 1
            and sum(calls[name] for name in _ACTIVATIONS) == calls["Linear"] + calls["Conv2d"] - 1
        )

    def _mentions(self, start: list[ast.AST] | list[ast.expr], pattern: str) -> bool:
        """Whether this code, or any definition that it leads to, has such a name."""
        seen: set[str] = set()
        waiting: list[ast.AST] = [*start]
        while waiting:
            for word in set(_words(waiting.pop())) - seen:
                seen.add(word)
                waiting += self._defined[word]
        return any(re.fullmatch(pattern, word) for word in seen)


def _run_on_import(node: ast.FunctionDef | ast.ClassDef) -> Iterator[ast.AST]:
    yield from node.decorator_list
    if isinstance(node, ast.FunctionDef):
        yield from filter(None, [*node.args.defaults, *node.args.kw_defaults])
        return
    for part in node.body:
        yield from _run_on_import(part) if isinstance(part, ast.FunctionDef) else [part]


def _words(node: ast.AST) -> Iterator[str]:
    """The names in some code. `np.random.default_rng` is no mention of the global generator."""
    if isinstance(node, ast.Attribute) and node.attr in _OWN_GENERATOR:
        return
    if isinstance(node, ast.Name | ast.Attribute):
        yield node.id if isinstance(node, ast.Name) else node.attr
    elif isinstance(node, ast.Import | ast.ImportFrom):
        names = [getattr(node, "module", None) or "", *(alias.name for alias in node.names)]
        yield from ".".join(names).split(".")
    for child in ast.iter_child_nodes(node):
        yield from _words(child)
