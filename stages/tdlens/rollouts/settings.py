"""How D* is recorded."""

from tdlens.settings import Count, Probability, Settings


class Recording(Settings):
    epsilon: Probability = 0.05
    steps: Count = 500_000
