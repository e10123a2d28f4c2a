"""Small functions that compile into their callers, so that an equation is written once.

They use no fast-math, so a scalar loop and a vectorised one give the same bits.
"""

import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
from numba.extending import register_jitable

from motorlearn.kernel import compile_function

F = TypeVar("F", bound=Callable[..., Any])

# These functions allocate nothing, so they can do without numba's atomic reference counts.
_OPTIONS = {"_nrt": False, "no_cfunc_wrapper": True}


def inlined(function: F) -> F:
    """Let kernels call ``function``. From Python it stays a plain function."""
    return cast(F, register_jitable(forceinline=True, error_model="numpy", **_OPTIONS)(function))


def stamp(function: F, name: str, *sources: Path) -> F:
    """Name a function that is to be compiled with code from this file or the files ``sources``.

    numba's cache watches only the kernel's own file. So the others' checksum goes into the name
    that it is cached under, and an edit to any of them compiles it afresh.
    """
    checksum = zlib.crc32(b"".join(path.read_bytes() for path in (Path(__file__), *sources)))
    function.__qualname__ = f"{name}_{checksum:08x}"
    return function


def compile_inlining(function: F, name: str, *sources: Path) -> F:
    """Compile, on first use, a kernel that calls ``inlined`` functions from ``sources``."""
    return compile_function(stamp(function, name, *sources), nogil=True, _nrt=False)


# π in two parts. The first has 31 bits, so its product with a whole number of half turns is exact.
_PI_HIGH, _PI_LOW = 3.1415926534682512, 1.2154201013012384e-10
_SINE = tuple((-1) ** k / math.factorial(2 * k + 1) for k in range(11))
_COSINE = tuple((-1) ** k / math.factorial(2 * k) for k in range(11))


@inlined
def _series(c: tuple[float, ...], z: Any) -> Any:
    """Σ c[k]·zᵏ, in pairs (Estrin's scheme) to shorten the chain of dependent operations."""
    z2 = z * z
    z4 = z2 * z2
    middle = (c[3] + c[4] * z) + (c[5] + c[6] * z) * z2
    top = (c[7] + c[8] * z) + (c[9] + c[10] * z) * z2
    return c[0] + z * ((c[1] + c[2] * z) + z2 * (middle + top * z4))


@inlined
def sincos(angle: Any) -> tuple[Any, Any]:
    """Sine and cosine to 1e-15 within a million radians, with no branch or library call."""
    half_turns = np.rint(angle * (1 / np.pi))
    rest = (angle - half_turns * _PI_HIGH) - half_turns * _PI_LOW
    sign = 1.0 - 2.0 * (half_turns - 2.0 * np.floor(0.5 * half_turns))
    square = rest * rest
    return sign * rest * _series(_SINE, square), sign * _series(_COSINE, square)


@inlined
def squared(value: float) -> float:
    """``value ** 2``, which kernels must not write.

    numba compiles ``**`` once for a whole process, under the fast-math flags of the first kernel to
    use it. Every later kernel's rounding would depend on which one that was.
    """
    return value * value


@inlined
def clip(value: float, limit: float) -> float:
    """``value``, held within ±``limit``."""
    value = limit if value > limit else value
    return -limit if value < -limit else value
