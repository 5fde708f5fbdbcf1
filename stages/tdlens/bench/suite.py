"""The cases. Two contestants take turns, so that a machine's drifting speed affects both."""

import multiprocessing
import statistics
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import torch

from tdlens.bench import lens, minatar, noise, ours, paper, peers, rollouts, workers
from tdlens.bench.ours import Contestant
from tdlens.errors import UserError
from tdlens.fanout.worker import claim_device
from tdlens.settings import suggest


class Case(NamedTuple):
    unit: str
    ours: Callable[[torch.device], Contestant]
    other: Callable[[torch.device], Contestant]
    against: str
    needs: str = "torch"
    device: str = "cpu"


def _lens(network: str) -> Case:
    race = partial(lens.race, network)
    return Case("updates/s", lambda _: race().probed, lambda _: race().bare, "the bare loop")


def _rollouts(network: str) -> Case:
    record = partial(rollouts.recording, network)
    return Case("steps/s", lambda _: record(8), lambda _: record(1), "one emulator")


def _noise(estimator: str) -> Case:
    watch = partial(noise.watch, estimator)
    return Case("precision/s", lambda _: watch().sampled, lambda _: watch().full, "full probes")


def _minatar(online: bool, probed: bool) -> Case:
    own = minatar.ours_online if online else minatar.ours_offline
    peer = minatar.textbook_online if online else minatar.textbook_offline
    return Case("updates/s", partial(own, probed=probed), peer, "a textbook DQN")


_LONG = ("rollouts_nature", "lens_nature", "noise_step", "noise_excess", "noise_single")
"""A round takes minutes, so these run only when named."""
_DQN = peers.stable_baselines, "Stable-Baselines3", "stable_baselines3"
_GPU = peers.eager, "a plain eager loop", "torch", "cuda"
_SAMPLED: dict[str, Any] = ours.SAMPLED | {"delta_states": 0.125}
_NATURE = partial(ours.fixed_targets, "nature")
_SMALL = partial(ours.fixed_targets, "small")
_TEXTBOOK = partial(ours.fixed_targets, "tdlens.learning.networks:textbook(name='nature')")
CASES = {
    "minatar_offline": _minatar(online=False, probed=False),
    "minatar_offline_probed": _minatar(online=False, probed=True),
    "minatar_online": _minatar(online=True, probed=False),
    "minatar_online_probed": _minatar(online=True, probed=True),
    "update": Case("updates/s", _NATURE, *_DQN),
    "probed": Case("updates/s", lambda device: ours.probed("nature", device), *_DQN),
    "sampled": Case("updates/s", partial(ours.probed, "nature", **_SAMPLED), *_DQN),
    "noise_step": _noise("step"),
    "noise_excess": _noise("excess"),
    "noise_single": _noise("single"),
    "rollouts": _rollouts("small"),
    "rollouts_nature": _rollouts("nature"),
    "rainbow": Case("steps/s", ours.rainbow, peers.tianshou, "Tianshou", "tianshou"),
    "peak": Case("FLOP/s", ours.useful_flops, ours.peak_flops, "a large matrix product"),
    "workers": Case("runs/h", lambda _: workers.pool(2), lambda _: workers.pool(1), "one worker"),
    "layout": Case("updates/s", _NATURE, _TEXTBOOK, "the textbook network"),
    "fused": Case(
        "updates/s", _SMALL, partial(_SMALL, optimizer="torch.optim:Adam"), "torch.optim"
    ),
    "lens": _lens("cartpole"),
    "lens_nature": _lens("nature"),
    "gpu": Case("updates/s", lambda device: ours.fixed_targets("nature", device, 2000), *_GPU),
    "gpu_probed": Case("updates/s", lambda device: ours.probed("nature", device), *_GPU),
    "gpu_offline": Case("updates/s", paper.offline, *_DQN, "cuda"),
    "gpu_online": Case("updates/s", paper.online, peers.stable_baselines_online, *_DQN[1:], "cuda"),
}


@dataclass(frozen=True)
class Outcome:
    name: str
    rates: list[tuple[float, float]]

    @property
    def ratio(self) -> float:
        return statistics.median(a / b for a, b in self.rates)

    def __str__(self) -> str:
        case, ratios = CASES[self.name], [a / b for a, b in self.rates]
        first, second = (statistics.median(side) for side in zip(*self.rates, strict=True))
        return (
            f"{self.name:<22} {self.ratio:5.2f}× [{min(ratios):.2f}, {max(ratios):.2f}]   "
            f"{first:.4g} {case.unit}, against {second:.4g} for {case.against}"
        )


def compare(names: Sequence[str], rounds: int, device: str = "") -> Iterator[Outcome]:
    """Without `names`, every case that this machine has the device for.

    A `device` replaces each case's own.
    """
    usable = [n for n, c in CASES.items() if c.device == "cpu" or torch.cuda.is_available()]
    names = names or [name for name in usable if name not in _LONG]
    for name in names:
        if name not in CASES:
            raise UserError(f"There is no case `{name}`. {suggest(name, CASES)}")
        if not find_spec(CASES[name].needs):
            raise UserError(
                f"`{name}` needs {CASES[name].against}. Run `make bench`, or install tdlens with "
                "its `bench` extra."
            )
    for name in names:
        # Only a new process takes on the workers' allocator settings. Both sides get them.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            yield process.submit(_take_turns, name, rounds, device or CASES[name].device).result()


def _take_turns(name: str, rounds: int, where: str) -> Outcome:
    case, device = CASES[name], claim_device(where)
    first, second = case.ours(device), case.other(device)
    # The first round only warms up.
    return Outcome(name, [(first(), second()) for _ in range(1 + rounds)][1:])
