"""Checks on the arrays that users pass to environments."""

import math
from typing import Any

import numpy as np

from motorlearn.arrays import Array


def as_floats(name: str, value: Any) -> Array:
    """A fresh float64 copy of ``value``."""
    try:
        return np.array(value, dtype=np.float64, order="C")
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold only numbers, not {one_line(value)}.") from error


def check_numbers(
    name: str, value: Any, count: int, low: float = -math.inf, high: float = math.inf
) -> Array:
    """Return ``value`` as ``count`` finite numbers from ``low`` to ``high``."""
    numbers = np.atleast_1d(as_floats(name, value))
    within = np.isfinite(numbers) & (numbers >= low) & (numbers <= high)
    if numbers.shape != (count,) or not within.all():
        amount = "one finite number" if count == 1 else f"{count} finite numbers"
        limits = f" from {low:g} to {high:g}" if high < math.inf else ""
        raise ValueError(f"{name} must be {amount}{limits}, not {one_line(value)}.")
    return numbers


def one_line(value: object) -> str:
    """``value`` as a short piece of an error message."""
    text = " ".join(repr(value).split())
    return text if len(text) <= 80 else f"{text[:77]}..."
