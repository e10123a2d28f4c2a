"""Rolling a plan out and linearising along it, for compiled kernels and NumPy functions alike."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Protocol

import numba
import numpy as np
from numba.extending import register_jitable

from motorlearn.arrays import Array
from motorlearn.inlining import sincos, stamp
from motorlearn.kernel import KERNEL_SIGNATURE, MATRIX, VECTOR, Kernel, compile_function

# What a kernel's value is.
NEXT_STATE, CHANGE, ACCELERATION = range(3)
_MAX_TURN, _MAX_SUBSTEPS = 0.25, 4  # A step is split so that no angle turns further, in rad.
_RK4_WEIGHTS, _RK4_AHEAD = (1 / 6, 1 / 3, 1 / 3, 1 / 6), (0.5, 0.5, 1.0, 0.0)


class Form(NamedTuple):
    """How a kernel on (state, control) makes a step.

    Attributes:
        value: NEXT_STATE, the CHANGE of state, or the ACCELERATION of a state that is positions
            and then speeds, which is integrated over ``dt``.
        angles: This many leading entries reach the kernel as their cosines, then their sines.
        speed_limit: Integrated speeds are clipped to it, so that a poor model stays finite.
        leading, trailing: The entries before the positions and after the speeds. They have no
            speed of their own, so the kernel gives their rates, in order with the accelerations.
        euler: Euler substeps in a step, or 0 for classical RK4.
        implicit: Whether an Euler substep moves the positions by the new speeds.
    """

    value: int = NEXT_STATE
    angles: int = 0
    dt: float = 0.0
    speed_limit: float = 1e6
    leading: int = 0
    trailing: int = 0
    euler: int = 0
    implicit: bool = False


_PLAIN = Form()


class Feedback(NamedTuple):
    """Adds ``gains[k] @ (state - reference[k])`` to each control, then clips it."""

    reference: Array
    gains: Array
    lower: Array
    upper: Array


class Dynamics(Protocol):
    """A discrete-time system, as planners see it."""

    def simulate(self, starts: Array, controls: Array) -> Array:
        """The states (plans, steps + 1, states) under open-loop ``controls`` (plans, steps, m)."""

    def rollout(self, start: Array, controls: Array, feedback: Feedback) -> tuple[Array, Array]:
        """The states (steps + 1, states) and the controls applied (steps, m) under feedback."""

    def linearise(self, states: Array, controls: Array) -> Array:
        """The Jacobians [∂x'/∂x, ∂x'/∂u] at each row, (rows, states, states + m)."""


class KernelDynamics:
    """Dynamics from a kernel. One that is not jitted runs through the same loops, uncompiled.

    ``bounds`` holds the least and greatest values of the state's first entries, (2, entries).
    Every step is clipped to them.

    A state may end with a memory of earlier controls, in blocks of one number for each control.
    ``drive`` is then the matrix from (those blocks, the control) to (the next blocks, the control
    that the kernel sees). By default there is no memory.
    """

    def __init__(
        self,
        kernel: Kernel,
        form: Form = _PLAIN,
        bounds: Array | None = None,
        drive: Array | None = None,
    ) -> None:
        function, parameters, self._differentiable = kernel
        form = Form._make(type(usual)(x) for usual, x in zip(_PLAIN, form, strict=True))
        bounds = np.empty((2, 0)) if bounds is None else np.ascontiguousarray(bounds, dtype=float)
        drive = np.ones((1, 1)) if drive is None else np.ascontiguousarray(drive, dtype=float)
        self._rollouts: Callable[..., None] = _rollouts
        self._jacobians: Callable[..., None] = _jacobians
        if numba.extending.is_jitted(function):
            self._rollouts, self._jacobians = _compiled_loops()
            function = _pointer(function)
        self._model = (function, parameters, tuple(form), bounds, drive)

    def simulate(self, starts: Array, controls: Array) -> Array:
        unbounded = np.full(controls.shape[2], np.inf)
        open_loop = Feedback(np.empty((0, 0)), np.empty((0, 0, 0)), -unbounded, unbounded)
        return self._run(starts, controls, open_loop)[0]

    def rollout(self, start: Array, controls: Array, feedback: Feedback) -> tuple[Array, Array]:
        states, applied = self._run(start, controls[None], feedback)
        return states[0], applied[0]

    def linearise(self, states: Array, controls: Array) -> Array:
        points = np.concatenate([states[: len(controls)], controls], axis=1, dtype=float)
        jacobians = np.zeros((len(points), states.shape[1], points.shape[1]))
        self._jacobians(*self._model, self._differentiable, points, jacobians)
        return jacobians

    def _run(self, starts: Array, controls: Array, feedback: Feedback) -> tuple[Array, Array]:
        applied = np.array(controls, dtype=float, order="C")
        states = np.empty((len(applied), applied.shape[1] + 1, starts.shape[-1]))
        states[:, 0] = starts
        self._rollouts(*self._model, states, applied, *feedback)
        return states, applied


def evaluate(kernel: Kernel, inputs: Array, outputs: int) -> Array:
    """A kernel's value at each row, as one step from a state that is the row's first entries."""
    return KernelDynamics(kernel).simulate(inputs[:, :outputs], inputs[:, None, outputs:])[:, 1]


def encode(points: Array, angles: int) -> Array:
    """What a kernel sees of each row of (state, control): see ``Form.angles``."""
    leading = points[:, :angles]
    return np.concatenate([np.cos(leading), np.sin(leading), points[:, angles:]], axis=1)


@cache
def _compiled_loops() -> tuple[Callable[..., None], Callable[..., None]]:
    """Loops that take a function are cached on disk only under an explicit signature."""
    form = numba.typeof(tuple(_PLAIN))
    model = (numba.types.FunctionType(KERNEL_SIGNATURE), VECTOR, form, MATRIX, MATRIX)
    cube = numba.float64[:, :, ::1]
    rollouts, jacobians = (stamp(loop, loop.__name__) for loop in (_rollouts, _jacobians))
    return (
        compile_function(rollouts, numba.void(*model, cube, cube, MATRIX, cube, VECTOR, VECTOR)),
        compile_function(jacobians, numba.void(*model, numba.boolean, MATRIX, cube)),
    )


@cache
def _pointer(function: Any) -> Any:
    """A jitted function with its address and type worked out once, instead of at every call."""
    pointer = numba.types.CompileResultWAP(function.get_compile_result(KERNEL_SIGNATURE))
    pointer._numba_type_ = numba.types.FunctionType(KERNEL_SIGNATURE)
    return pointer


# `register_jitable` leaves these as plain Python, unless compiled code calls them.


def _rollouts(
    function: Any,
    parameters: Array,
    form: Any,
    bounds: Array,
    drive: Array,
    states: Array,
    controls: Array,
    reference: Array,
    gains: Array,
    lower: Array,
    upper: Array,
) -> None:
    plans, steps, m = controls.shape
    n = states.shape[2]
    blocks = len(drive) - 1
    seen = n - blocks * m
    work = _workspace(form, seen, m, False)
    point, after = np.empty(seen + m), np.empty(seen)
    for plan in range(plans):
        for k in range(steps):
            for j in range(m):
                control = controls[plan, k, j]
                if gains.size:
                    for i in range(n):
                        control += gains[k, j, i] * (states[plan, k, i] - reference[k, i])
                control = min(max(control, lower[j]), upper[j])
                controls[plan, k, j] = control
                for a in range(blocks + 1):
                    total = drive[a, blocks] * control
                    for b in range(blocks):
                        total += drive[a, b] * states[plan, k, seen + b * m + j]
                    if a < blocks:
                        states[plan, k + 1, seen + a * m + j] = total
                    else:
                        point[seen + j] = total
            for i in range(seen):
                point[i] = states[plan, k, i]
            _step(function, parameters, form, bounds, point, after, work)
            for i in range(seen):
                states[plan, k + 1, i] = after[i]


def _jacobians(
    function: Any,
    parameters: Array,
    form: Any,
    bounds: Array,
    drive: Array,
    analytic: bool,
    points: Array,
    jacobians: Array,
) -> None:
    rows, n, width = jacobians.shape
    m = width - n
    blocks = len(drive) - 1
    seen = n - blocks * m
    work = _workspace(form, seen, m, analytic)
    slopes = work[-1]
    point, after, moved = np.empty(seen + m), np.empty(seen), np.empty(seen)
    for row in range(rows):
        for j in range(seen + m):
            point[j] = points[row, j] if j < seen else 0.0
            for b in range(0 if j < seen else blocks + 1):
                point[j] += drive[blocks, b] * points[row, j + b * m]
        _step(function, parameters, form, bounds, point, after, work)
        for j in range(seen + m):
            if not analytic:
                centre = point[j]
                point[j] += 1e-7 * (1 + abs(centre))
                _step(function, parameters, form, bounds, point, moved, work)
                for i in range(seen):
                    slopes[i, j] = (moved[i] - after[i]) / (point[j] - centre)
                point[j] = centre
            for i in range(seen):
                if j < seen:
                    jacobians[row, i, j] = slopes[i, j]
                for b in range(0 if j < seen else blocks + 1):
                    jacobians[row, i, j + b * m] = slopes[i, j] * drive[blocks, b]
        for j in range(seen, seen + m):
            for a in range(blocks):
                for b in range(blocks + 1):
                    jacobians[row, j + a * m, j + b * m] = drive[a, b]


@register_jitable  # type: ignore[untyped-decorator]
def _workspace(form: Any, n: int, m: int, analytic: bool) -> tuple[Array, ...]:
    outputs = (n + form[4] + form[5]) // 2 if form[0] == ACCELERATION else n
    inputs, rows = n + m + form[1], outputs if analytic else 0
    return (
        np.empty(inputs),  # what the kernel sees
        np.empty(outputs),  # its value
        np.empty((rows, inputs)),  # its Jacobian
        np.empty(n + m),  # a Runge–Kutta stage's point
        np.empty((n, n + m)),  # its Jacobian
        np.empty((rows, n + m)),  # the Jacobian of the value there
        np.empty(n),  # the state at the start of a substep
        np.empty((n, n + m)),  # its Jacobian
        np.empty((n, n + m)),  # the Jacobian of the step
    )


@register_jitable(_nrt=False, forceinline=True)  # type: ignore[untyped-decorator]
def _step(
    function: Any,
    parameters: Array,
    form: Any,
    bounds: Array,
    point: Array,
    after: Array,
    work: Any,
) -> None:
    """One step from ``point``, with its Jacobian if the workspace has room for one."""
    kind, angles, dt, speed_limit, leading, _, euler, implicit = form
    features, value, jacobian, stage, stage_slopes, value_slopes, base, base_slopes, slopes = work
    n, width = len(after), len(point)
    columns = width if jacobian.size else 0
    for j in range(width):
        stage[j] = point[j]
    for i in range(n):
        after[i] = point[i]
        for j in range(columns):
            slopes[i, j] = i == j

    # A first-order system is one stage of weight 1, whose rates are all the kernel's.
    positions, substeps = n - len(value), max(euler, 1)
    speeds, rk4 = leading + positions, positions > 0 and euler == 0
    for i in range(speeds, speeds + angles - leading if rk4 else 0):
        while substeps < _MAX_SUBSTEPS and abs(point[i]) * dt > substeps * _MAX_TURN:
            substeps += 1
    keep, span = 0.0 if kind == NEXT_STATE else 1.0, dt / substeps if positions else 1.0
    for count in range(4 * substeps if rk4 else substeps):
        number = count % 4 if rk4 else 0
        for i in range(n if number == 0 else 0):
            stage[i] = base[i] = after[i]
            after[i] *= keep
            for j in range(columns):
                stage_slopes[i, j] = base_slopes[i, j] = slopes[i, j]
                slopes[i, j] *= keep
        for j in range(angles):
            features[angles + j], features[j] = sincos(stage[j])
        for j in range(angles, width):
            features[angles + j] = stage[j]
        function(parameters, features, value, jacobian)
        _chain_rule(jacobian, features, angles, stage_slopes, value_slopes)
        weight, ahead = span * _RK4_WEIGHTS[number] if rk4 else span, span * _RK4_AHEAD[number]
        for i in range(leading, speeds if implicit else 0):
            stage[positions + i] += span * value[i]
            for j in range(columns):
                stage_slopes[positions + i, j] += span * value_slopes[i, j]
        for i in range(n):  # Positions first, since their rates are this stage's speeds.
            rates, rate_slopes, row = value, value_slopes, i if i < leading else i - positions
            if leading <= i < speeds:
                rates, rate_slopes, row = stage, stage_slopes, positions + i
            after[i] += weight * rates[row]
            stage[i] = base[i] + ahead * rates[row]
            for j in range(columns):
                slopes[i, j] += weight * rate_slopes[row, j]
                stage_slopes[i, j] = base_slopes[i, j] + ahead * rate_slopes[row, j]
    for i in range(n):
        most = speed_limit if speeds <= i < speeds + positions else np.inf
        least = -most
        if i < bounds.shape[1]:
            least, most = max(least, bounds[0, i]), min(most, bounds[1, i])
        if after[i] < least or after[i] > most:
            after[i] = most if after[i] > most else least
            for j in range(columns):
                slopes[i, j] = 0.0


@register_jitable(_nrt=False, forceinline=True)  # type: ignore[untyped-decorator]
def _chain_rule(
    jacobian: Array, features: Array, angles: int, stage_slopes: Array, value_slopes: Array
) -> None:
    """From the kernel's Jacobian to that of its value in the step's (state, control)."""
    n, width = stage_slopes.shape
    for i in range(len(value_slopes)):
        for j in range(width):
            value_slopes[i, j] = jacobian[i, angles + j] if j >= n else 0.0
        for k in range(n):
            slope = jacobian[i, angles + k]
            if k < angles:
                slope = slope * features[k] - jacobian[i, k] * features[angles + k]
            for j in range(width):
                value_slopes[i, j] += slope * stage_slopes[k, j]
