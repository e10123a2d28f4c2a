"""The exponential of every Gaussian unit, in arithmetic that vectorises as a call to exp cannot."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from motorlearn.inlining import stamp
from motorlearn.kernel import F, jit

SOURCE = Path(__file__)

_FARTHEST = 80.0  # Beyond this the result is 0, since products with denormal numbers are slow.
_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_TAYLOR = tuple(1 / math.factorial(k) for k in range(13, -1, -1))


@jit(fastmath={"contract"}, forceinline=True, _nrt=False)  # Reordering would undo the reduction.
def decay(x: float) -> float:
    """exp(−x) for x ≥ 0, as 2⁻ᵏ exp(k ln 2 − x), to the last bit or two."""
    far = x > _FARTHEST
    x = _FARTHEST if far else x
    k = np.floor(x * (1 / _LN2_HIGH) + 0.5)
    rest = (k * _LN2_HIGH - x) + k * _LN2_LOW
    series = 0.0
    for term in _TAYLOR:
        series = series * rest + term
    power = np.int64((1023 - np.int32(k)) << 52).view(np.float64)
    return 0.0 if far else series * power


def jit_with_decay(**options: Any) -> Callable[[F], F]:
    """``jit`` for a kernel that calls ``decay``, directly or not, so an edit here recompiles it."""
    return lambda function: jit(**options)(stamp(function, function.__name__, SOURCE))
