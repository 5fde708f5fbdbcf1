"""The rank poster's remedy."""

import torch
from torch import Tensor


def singular_value_gap(features: Tensor) -> Tensor:
    """σ²max − σ²min of a matrix [B, d].

    These are eigenvalues of the smaller Gram matrix. Their gradient needs no division by a gap or
    by σ, so it stays finite where singular values repeat or vanish.
    """
    tall = features.shape[0] > features.shape[1]
    gram = features.T @ features if tall else features @ features.T
    # A diverged run must reach the check of its loss, not fail inside LAPACK.
    eigenvalues = torch.linalg.eigvalsh(gram.double().nan_to_num(0, 0, 0))
    return (eigenvalues[-1] - eigenvalues[0]).to(features.dtype)
