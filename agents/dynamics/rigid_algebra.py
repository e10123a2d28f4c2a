"""Spatial vector algebra on tuples, which compile to registers, and the kernels' working memory.

A spatial vector is a pair of 3-vectors: a motion is (angular, linear) velocity at the origin, and a
force is (couple, force). An inertia is the mass, the first moment ∫r dm, and the three rows of the
second moment ∫r rᵀ dm. The notation is Featherstone's.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba.core import cgutils
from numba.extending import intrinsic

from motorlearn.arrays import Array
from motorlearn.inlining import stamp
from motorlearn.kernel import FAST_MATH, F, jit

MAX_JOINTS = 7
SCRATCH = 768  # numbers. Each kernel checks on import that MAX_JOINTS joints need no more.
# Dry friction rises to its full value over about this speed in rad/s, which keeps steps stable.
SLIP_SPEED = 0.1

Vector = tuple[float, float, float]
Spatial = tuple[Vector, Vector]
Inertia = tuple[float, Vector, Vector, Vector, Vector]
ZERO = (0.0, 0.0, 0.0)
STILL = (ZERO, ZERO)

inline = jit(fastmath=FAST_MATH, forceinline=True, _nrt=False, no_cfunc_wrapper=True)


def jit_rigid(*sources: str, **options: Any) -> Callable[[F], F]:
    """``jit`` for a kernel that calls into this file and ``sources``, so edits recompile it."""
    paths = [Path(source) for source in (__file__, *sources)]
    return lambda function: jit(fastmath=FAST_MATH, **options)(
        stamp(function, function.__name__, *paths)
    )


@intrinsic  # type: ignore[untyped-decorator]
def stack(typing_context: Any) -> tuple[Any, Any]:
    """Room for SCRATCH numbers on the stack: the heap would cost as much as a kernel's work."""
    return numba.types.CPointer(numba.float64)(), lambda context, builder, *_: cgutils.alloca_once(
        builder, context.get_data_type(numba.float64), size=SCRATCH
    )


@inline
def add(a: Vector, b: Vector, times: float) -> Vector:
    return a[0] + times * b[0], a[1] + times * b[1], a[2] + times * b[2]


@inline
def scale(a: Vector, times: float) -> Vector:
    return times * a[0], times * a[1], times * a[2]


@inline
def dot(a: Vector, b: Vector) -> float:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inline
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inline
def combine(x: Vector, y: Vector, z: Vector, v: Vector) -> Vector:
    """The matrix with these columns, times ``v``."""
    return add(add(scale(x, v[0]), y, v[1]), z, v[2])


@inline
def turn(v: Vector, axis: Vector, cosine: float, sine: float) -> Vector:
    """Rodrigues's formula."""
    return add(add(scale(v, cosine), axis, dot(axis, v) * (1 - cosine)), cross(axis, v), sine)


@inline
def plus(a: Spatial, b: Spatial, times: float) -> Spatial:
    return add(a[0], b[0], times), add(a[1], b[1], times)


@inline
def work_rate(motion: Spatial, force: Spatial) -> float:
    return dot(motion[0], force[0]) + dot(motion[1], force[1])


@inline
def cross_motion(v: Spatial, m: Spatial) -> Spatial:
    """v × m: the rate of change of a motion that is carried along at the velocity v."""
    return cross(v[0], m[0]), add(cross(v[0], m[1]), cross(v[1], m[0]), 1.0)


@inline
def cross_force(v: Spatial, f: Spatial) -> Spatial:
    """v ×* f: the same for a force."""
    return add(cross(v[0], f[0]), cross(v[1], f[1]), 1.0), cross(v[0], f[1])


@inline
def momentum(inertia: Inertia, v: Spatial) -> Spatial:
    """I·v."""
    mass, moment, x, y, z = inertia
    spin = add(scale(v[0], x[0] + y[1] + z[2]), combine(x, y, z, v[0]), -1.0)
    return add(spin, cross(moment, v[1]), 1.0), add(cross(v[0], moment), v[1], mass)


@inline
def joined(a: Inertia, b: Inertia) -> Inertia:
    return (
        a[0] + b[0],
        add(a[1], b[1], 1.0),
        add(a[2], b[2], 1.0),
        add(a[3], b[3], 1.0),
        add(a[4], b[4], 1.0),
    )


@inline
def symmetric(x: Vector, y: Vector, z: Vector, a: Vector, b: Vector) -> tuple[Vector, ...]:
    """The rows of A + Aᵀ, where A is the matrix (x, y, z) plus a·bᵀ."""
    x, y, z = add(x, b, a[0]), add(y, b, a[1]), add(z, b, a[2])
    xy, xz, yz = x[1] + y[0], x[2] + z[0], y[2] + z[1]
    return (2 * x[0], xy, xz), (xy, 2 * y[1], yz), (xz, yz, 2 * z[2])


@inline
def inertia_rate(inertia: Inertia, v: Spatial) -> Inertia:
    """dI/dt of a body that moves at the velocity v."""
    mass, moment, x, y, z = inertia
    x, y, z = symmetric(cross(v[0], x), cross(v[0], y), cross(v[0], z), moment, v[1])
    return 0.0, add(cross(v[0], moment), v[1], mass), x, y, z


@inline
def vector(values: Array, at: int) -> Vector:
    at = np.uint64(at)  # type: ignore[assignment]  # Spares the check for a negative index.
    return values[at], values[at + np.uint64(1)], values[at + np.uint64(2)]


@inline
def spatial(values: Array, at: int) -> Spatial:
    return vector(values, at), vector(values, at + 3)


@inline
def inertia_at(values: Array, at: int) -> Inertia:
    moment, x = spatial(values, at + 1)
    y, z = spatial(values, at + 7)
    return values[at], moment, x, y, z


@inline
def put(values: Array, at: int, pair: Spatial) -> None:
    for i in range(3):
        values[np.uint64(at + i)], values[np.uint64(at + 3 + i)] = pair[0][i], pair[1][i]


@inline
def put_inertia(values: Array, at: int, inertia: Inertia) -> None:
    values[at] = inertia[0]
    put(values, at + 1, (inertia[1], inertia[2]))
    put(values, at + 7, (inertia[3], inertia[4]))


@inline
def factorise(work: Array, size: int, least: float) -> None:
    """Cholesky's factor of the matrix at the start of ``work``, in place, with 1/pivot for each
    pivot. The floor ``least`` on their squares keeps even a poor fit's inertia positive.
    """
    for i in range(size):
        for j in range(i + 1):
            total = work[i * size + j]
            for r in range(j):
                total -= work[i * size + r] * work[j * size + r]
            work[i * size + j] = (
                1 / np.sqrt(max(total, least)) if i == j else total * work[j * size + j]
            )


@inline
def solve(work: Array, size: int, first: int) -> None:
    """Solve in place for ``work[first:]``, with what ``factorise`` left."""
    for i in range(size):
        total = work[first + i]
        for j in range(i):
            total -= work[i * size + j] * work[first + j]
        work[first + i] = total * work[i * size + i]
    for i in range(size - 1, -1, -1):
        total = work[first + i]
        for j in range(i + 1, size):
            total -= work[j * size + i] * work[first + j]
        work[first + i] = total * work[i * size + i]
