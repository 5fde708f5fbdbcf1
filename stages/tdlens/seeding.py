"""Independent random streams, so that no consumer can shift another's draws."""

import zlib

import numpy as np


def stream(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """The generator for one purpose of one seed; `index` numbers its repeated uses."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), index))
    return np.random.default_rng(sequence)


def subseed(seed: int, purpose: str, index: int = 0) -> int:
    """A 31-bit seed for a library that brings its own generator."""
    return int(stream(seed, purpose, index).integers(2**31))
