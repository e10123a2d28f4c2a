"""Increasing transforms of a function's values, which can make it nearer to a quadratic."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from motorlearn.arrays import Array


class Warp(NamedTuple):
    """Transformed values from 0 up, the transform's slope at each, and its inverse."""

    values: Array
    slopes: Array  # up to a factor that all warps of the same values share
    restore: Callable[[float], float]


def rescale(values: Array) -> Warp:
    """Map the values, which must not all be equal, to [0, 1]."""
    low, extent = float(values.min()), float(np.ptp(values))
    return Warp((values - low) / extent, np.ones(len(values)), lambda z: low + extent * z)


def flatten_walls(values: Array) -> Warp:
    """Take the logarithm above the median, so that huge values do not drown the low ones."""
    scaled, _, restore = rescale(values)
    knee = float(np.sort(scaled)[len(values) // 2]) + 1e-100
    return Warp(np.log1p(scaled / knee), 1 / (scaled + knee), lambda z: restore(knee * _expm1(z)))


def open_wells(values: Array) -> Warp:
    """Take the logarithm of the depth, which makes a Gaussian well in a plain into a bowl."""
    extent, restore = np.ptp(values), rescale(values).restore
    depths = (values.max() - values) / extent
    depths += np.sort(depths)[min(len(values) - 1, max(2, len(values) // 8))] + 1e-12
    deepest = float(depths.max())
    return Warp(-np.log(depths / deepest), 1 / depths, lambda z: restore(-deepest * _expm1(-z)))


def _expm1(power: float) -> float:
    return math.expm1(min(power, 300.0))


# Each with the log evidence by which it must win.
WARPS = {"none": (rescale, 0.0), "walls": (flatten_walls, 4.0), "wells": (open_wells, 4.0)}
