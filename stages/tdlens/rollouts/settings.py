"""How D* is recorded."""

from tdlens.settings import Count, Probability, Settings, Whole


class Recording(Settings):
    epsilon: Probability = 0.05
    steps: Count = 500_000
    held_out: Whole = 0
