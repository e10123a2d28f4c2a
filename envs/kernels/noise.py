"""Counter-based random numbers: a draw depends only on an episode's key and the draw's index.

So a kernel needs no generator, and an episode is the same alone, in a vector or on any thread.
"""

import math

import numpy as np

from motorlearn.inlining import inlined, sincos

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


@inlined
def random_bits(key: np.uint64, index: int) -> np.uint64:
    """Output ``index`` of SplitMix64 (Steele, Lea and Flood, 2014) started at ``key``."""
    bits = key + np.uint64(index + 1) * _GOLDEN
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inlined
def next_key(key: np.uint64) -> np.uint64:
    """The key of the episode after the one with ``key``. Draws use the indices from 1."""
    return random_bits(key, 0)


@inlined
def uniform_pair(key: np.uint64, draw: int) -> tuple[float, float]:
    """Two independent numbers in [0, 1)."""
    first = np.int64(random_bits(key, 2 * draw + 1) >> np.uint64(11))
    second = np.int64(random_bits(key, 2 * draw + 2) >> np.uint64(11))
    return float(first) * 2.0**-53, float(second) * 2.0**-53


@inlined
def normal_pair(key: np.uint64, draw: int) -> tuple[float, float]:
    """Two independent standard normal numbers, by the Box-Muller transform."""
    first, second = uniform_pair(key, draw)
    radius = math.sqrt(-2.0 * math.log(1.0 - first))
    sin, cos = sincos(2 * np.pi * second)
    return radius * cos, radius * sin
