"""The categorical projection of Bellemare et al. (2017)."""

from torch import Tensor


def project(probabilities: Tensor, rewards: Tensor, discounts: Tensor, support: Tensor) -> Tensor:
    """The distribution [B, atoms] of r + γ·Z on `support`, where Z has `probabilities`.

    Each shifted atom shares its mass between its two neighbours in proportion to nearness.
    """
    shifted = (rewards[:, None] + discounts[:, None] * support).clamp(support[0], support[-1])
    spacing = (support[-1] - support[0]) / (len(support) - 1)
    shares = (1 - (shifted[:, :, None] - support).abs() / spacing).clamp(min=0)
    return (probabilities[:, None, :] @ shares)[:, 0]
