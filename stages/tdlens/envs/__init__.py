"""Environments: Atari, users' own, and the gridworld; and how episodes are played in them."""
