"""Policy churn (Schaul et al., 2022)."""

from tdlens.measures.arrays import Array


def churn(values_before: Array, values_after: Array) -> float:
    """The share of states whose greedy action differs between two sets of values [n, actions]."""
    changed = values_after.argmax(1) != values_before.argmax(1)
    return int(changed.sum()) / len(changed)
