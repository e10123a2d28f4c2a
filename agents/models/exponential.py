"""The exponential of every Gaussian unit, in arithmetic that vectorises as a call to exp cannot."""

import math
from pathlib import Path

import numpy as np

from motorlearn.kernel import jit

# A kernel that calls ``decay``, even through another, must be cached under this file's checksum.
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
