"""The `paper` network with every probe that runs during training, as often as `paper` has them."""

import torch

from tdlens.bench.ours import ACTIONS, GAME, Contestant, fitted, rate
from tdlens.params import PATH, load_params
from tdlens.params.studies import expand
from tdlens.probes.settings import SWITCHES
from tdlens.project.scaffold import template
from tdlens.project.synthetic import Form, made_up
from tdlens.runs.kinds import OfflineRun, OnlineRun
from tdlens.runs.online import Control
from tdlens.runs.training import Training
from tdlens.settings import Values

_UPDATES, _WARMUP = 500_000, 2100


def _run() -> Values:
    params = load_params(template() / PATH, "paper", ["evaluation"])
    probes = expand(params, "paper", "evaluation")[0].settings.probes
    run = {"game": GAME, "network": "paper", "target_period": 10_000, "divergence_loss": 1e30}
    return run | {key: getattr(probes, key) for key in SWITCHES}


def _turn(device: torch.device) -> int:
    """On a GPU, one target period, which holds all but the rarest probes."""
    return 10_000 if device.type == "cuda" else 500


def offline(device: torch.device) -> Contestant:
    run, form = OfflineRun.parse(_run() | {"updates": _UPDATES}), Form(actions=ACTIONS)
    data = made_up(run.learning, form, 5 * _turn(device), device)
    data.extras["held_out"] = made_up(run.learning, form, _turn(device) // 5, device)
    return fitted(Training(data, run), _turn(device))


def online(device: torch.device) -> Contestant:
    """One update for each step of the real game."""
    steps = {"steps": _WARMUP + _UPDATES, "warmup": _WARMUP, "buffer": 50_000, "epsilon_steps": 1}
    scoring = {"evaluations": 1, "evaluate_untrained": False}
    control = Control(OnlineRun.parse(_run() | steps | scoring), device)
    while control.steps < _WARMUP:
        control.step()
    return rate(_turn(device), control.step, _turn(device))
