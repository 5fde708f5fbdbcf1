"""Interference (Bengio et al., 2020): the product ∇f_i·∇f_j of two transitions' gradients."""

import numpy as np

from tdlens.measures.arrays import Array


def pair_mean(whole: Array, diagonal: Array, count: int) -> float:
    """The mean over i ≠ j of `count` × `count` terms, from their sum and that of the i = j."""
    return float(whole - diagonal) / (count * (count - 1)) if count > 1 else float("nan")


def mean_product(gram: Array) -> float:
    """The mean of ∇f_i·∇f_j over i ≠ j, from all those products [n, n]."""
    return pair_mean(gram.sum(), gram.trace(), len(gram))


@np.errstate(divide="ignore")
def mean_cosine(gram: Array) -> float:
    """The same of the cosine. A gradient of zero has no direction, and is left out."""
    norms = gram.diagonal() ** 0.5
    moving, scale = norms > 0, 1 / norms
    scale[~moving] = 0
    count = int(moving.sum())
    return pair_mean(scale @ gram @ scale, count, count)
