"""Compiled functions, and the form in which a model or a simulator hands one to a planner."""

from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache
from typing import Any, NamedTuple, TypeVar, cast

import numba
from threadpoolctl import ThreadpoolController

from motorlearn.arrays import Array

F = TypeVar("F", bound=Callable[..., Any])

# Reordering sums lets loops vectorise. NaN and infinity keep their meaning.
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}

VECTOR = numba.float64[::1]
MATRIX = numba.float64[:, ::1]
KERNEL_SIGNATURE = numba.void(VECTOR, VECTOR, VECTOR, MATRIX)


def compile_function(function: F, signature: Any = None, **options: Any) -> F:
    """Compile with numba, and keep the result on disk wherever a folder can be written."""
    # Each caller optimises its own copy of a callee, and whichever copy loads first serves all.
    # Under fast-math they round differently, so a run would depend on what had been cached.
    options.setdefault("forceinline", "fastmath" in options)
    compiled = numba.njit(error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # A read-only install with no home compiles in every process.
        compiled.enable_caching()
    if signature is not None:
        compiled.compile(signature)
        compiled.disable_compile()
    return cast(F, compiled)


def jit(**options: Any) -> Callable[[F], F]:
    """Decorator form of :func:`compile_function`, which compiles on the first call."""
    return lambda function: compile_function(function, **options)


class Kernel(NamedTuple):
    """A map from a vector to a vector, which compiled loops can call.

    ``function(parameters, x, value, jacobian)`` is jitted and fits ``KERNEL_SIGNATURE``. It fills
    ``value``, and ``jacobian`` (outputs, inputs) too unless that is empty or the kernel is not
    ``differentiable``. It changes neither ``parameters`` nor ``x``.
    """

    function: Callable[[Array, Array, Array, Array], None]
    parameters: Array
    differentiable: bool = True


@cache
def _thread_pools() -> Any:
    import scipy.linalg  # noqa: F401  SciPy's own BLAS must be loaded to be found.

    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    """Hold BLAS to one thread: on small matrices more only spin, and they change the rounding."""
    return cast(AbstractContextManager[Any], _thread_pools().limit(limits=1, user_api="blas"))
