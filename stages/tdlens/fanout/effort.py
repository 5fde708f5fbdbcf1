"""Work, counted in operations whose time `tdlens plan` measures.

An effort maps each operation to how often it is done. Those of a network are `<operation>/<name>`.
"""

from collections.abc import Mapping

Effort = dict[str, float]

EPISODE_STEPS = 600
"""Assumed, since an episode's length is unknown until it is played."""

_MILLISECONDS = {
    "job": 150,
    "step": 0.5,
    "reset": 150,
    "pack": 0.3,
    "descent": 0.05,
    "matrix": 5,
    "update": 4,
    "state": 0.04,
    "act": 0.2,
    "trial": 1,
    "gram": 0.2,
    "spectrum": 60,
    "rainbow_update": 12,
    "rainbow_act": 0.6,
}
"""Rough, on one core with the `small` network. They only order jobs and weigh their progress."""
_SLOWER = {"": 1, "mlp": 0.1, "small": 1, "nature": 7, "paper": 14}


def kind(network: str) -> str:
    """A plug-in is taken to cost as much as `nature`."""
    return network if network in _SLOWER else "nature"


def seconds(effort: Effort, measured: Mapping[str, float] | None = None) -> float:
    def each(unit: str) -> float:
        operation, _, network = unit.partition("/")
        return measured[unit] if measured else _MILLISECONDS[operation] * _SLOWER[network] / 1000

    return sum(count * each(unit) for unit, count in effort.items() if count)
